import urllib.error
import urllib.request
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from evalstream import EvalstreamError, Metric, Score
from evalstream.model.result import RecordSource
from evalstream.model.settings import InputOptions
from evalstream.model.work import Delivery
from evalstream.telemetry import labels
from evalstream.telemetry.health import Health
from evalstream.telemetry.recorder import Recorder
from evalstream.telemetry.series import CHOSEN, SERIES, Gauges, Series, families
from evalstream.telemetry.server import serve
from evalstream.telemetry.settings import HttpConfig, TelemetryConfig
from tests.support.library import Stated, run, turn


class Counted:
    def __init__(self, metric=None, **config):
        self.metrics = [metric or Stated()]
        self.recorder = Recorder(TelemetryConfig(**config), self.metrics, ["in"], [])
        self.series = Series(self.recorder, {}, Gauges)

    async def score(self, items, **options):
        await run(items, self.metrics, live=True, observer=self.recorder, options=options)
        return self

    def by(self, name, label, **wanted):
        totals = {}
        for sample in (each for family in self.series.collect() for each in family.samples):
            if sample.name == f"evalstream_{name}" and wanted.items() <= sample.labels.items():
                totals[sample.labels[label]] = totals.get(sample.labels[label], 0) + sample.value
        return totals


async def test_all_four_statuses_of_a_new_assistant_start_at_zero():
    counted = await Counted().score([turn("1")])
    expected = {"passed": 1, "failed": 0, "skipped": 0, "error": 0}
    assert counted.by("scores_total", "status", kind="turn", assistant="bot") == expected


async def test_turns_that_a_metric_left_out_are_counted_apart_from_other_skips():
    items = [turn("1"), turn("2"), turn("3", assistant="")]
    counted = await Counted(Stated(where="qa_id!=2")).score(items)
    assert counted.by("scores_total", "status", kind="turn")["skipped"] == 2
    assert counted.by("not_selected_total", "assistant", kind="turn") == {"bot": 1}
    assert not (await Counted().score(items)).by("not_selected_total", "assistant")


async def test_only_measurements_reach_the_histogram():
    items = [turn("1", score=0.3), turn("2", score=1), turn("3", score=9), turn("4", assistant="")]
    counted = await Counted().score(items)
    buckets = counted.by("score_bucket", "le", kind="turn")
    assert [buckets[le] for le in ("0.2", "0.3", "0.9", "1.0", "+Inf")] == [0, 1, 1, 2, 2]
    assert counted.by("unscored_total", "reason") == {"invalid_score": 1, "no_answer": 1}
    assert set(counted.by("scores_total", "status", kind="turn").values()) == {1}


async def test_stale_turns_stay_out_of_the_score_series():
    old = turn("1", score=0, event_time=datetime(2020, 1, 1, tzinfo=UTC))
    counted = await Counted().score([old, turn("2")], max_age=60)
    assert counted.by("scores_total", "status")["failed"] == 0
    assert counted.by("score_count", "metric") == {"stated": 1}


async def test_stale_results_are_counted_and_logged_once(caplog):
    then = datetime(2020, 1, 1, tzinfo=UTC)
    old = [turn(str(n), event_time=then) for n in range(3)]
    counted = await Counted().score([*old, turn("new")], max_age=60)
    assert counted.by("results_total", "age", assistant="bot") == {"fresh": 1, "stale": 3}
    (line,) = caplog.messages
    assert "2020-01-01" in line and "max_age" in line


async def test_only_what_could_have_been_measured_counts_as_missed():
    class Told(Metric):
        async def score(self, turn):
            return getattr(Score, turn.query)(turn.qa_id)

    skips = ["unsupported_language", "no_context", "not_applicable", "no_claims"]
    items = [turn(code, query="skipped", attributes={"tenant": "jp"}) for code in skips]
    items.append(turn("deferred", query="error", attributes={"tenant": "jp"}))
    counted = await Counted(Told(), labels=["tenant"]).score(items)
    missed = counted.by("missed_total", "reason", assistant="bot", tenant="jp")
    assert missed == {"unsupported_language": 1, "deferred": 1}


async def test_sessions_closed_for_capacity_are_counted_and_logged_once(caplog):
    counted = Counted()
    items, limits = [turn("1", f"s{n}") for n in range(5)], {"open_sessions": 2}
    options = {"session_idle": 60}
    await run(items, counted.metrics, observer=counted.recorder, options=options, limits=limits)
    assert counted.by("sessions_closed_total", "closed_by")["capacity"] == 3
    (line,) = caplog.messages
    assert "limits.open_sessions" in line


async def test_values_that_overflow_are_counted_and_logged_without_the_value(caplog):
    items = [turn(str(n), attributes={"user.name": f"planted-{n}"}) for n in range(5)]
    counted = await Counted(labels=["user.name"], max_values=2).score(items)
    overflows = counted.by("label_overflows_total", "label")
    assert (overflows["user_name"], sum(overflows.values())) == (3, 3)
    (line,) = caplog.messages
    assert "user_name" in line and "planted" not in line


async def test_label_values_are_capped_and_totals_still_add_up():
    items = [
        turn(str(n), f"s{n}", f"bot-{n}", attributes={"model.name": f"m{n}"}) for n in range(5000)
    ]
    counted = await Counted(labels=["model.name"], max_values=50).score(items)
    for label in ("assistant", "model_name"):
        totals = counted.by("scores_total", label)
        assert (len(totals), totals["other"], sum(totals.values())) == (51, 4950, 5000)


async def test_combinations_of_labels_are_capped():
    items = [turn(f"{a}-{b}", attributes={"a": a, "b": b}) for a in range(10) for b in range(10)]
    counted = await Counted(labels=["a", "b"], max_combinations=20).score(items)
    assert len(counted.recorder.groups.current()) == 21
    assert sum(counted.by("scores_total", "a").values()) == 100
    assert counted.by("label_overflows_total", "label")["(combination)"] == 80


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


async def test_no_counter_falls_when_an_assistant_expires(monkeypatch):
    monkeypatch.setattr(labels, "time", clock := Clock())
    counted = Counted(expire_after=10)
    for clock.now, name in ((0, "old"), (8, "busy"), (11, "new")):
        await counted.score([turn("1", assistant_id=name, assistant="")])
    assert set(counted.by("scores_total", "assistant")) == {"busy", "new"}
    assert counted.by("unscored_total", "reason") == {"no_answer": 3}


async def test_a_value_that_is_no_longer_seen_gives_up_its_place(monkeypatch):
    monkeypatch.setattr(labels, "time", clock := Clock())
    counted = await Counted(max_values=1, expire_after=10).score([turn("1", assistant_id="old")])
    clock.now = 11
    assert counted.by("scores_total", "assistant") == {}
    await counted.score([turn("2", assistant_id="new")])
    assert counted.by("scores_total", "assistant") == {"new": 1}


async def test_a_metrics_own_codes_are_capped():
    class Chatty(Metric):
        async def score(self, turn):
            return Score.skipped(turn.qa_id)

    counted = await Counted(Chatty()).score([turn(str(n)) for n in range(300)])
    assert counted.by("unscored_total", "reason")["other"] == 200


def get(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


async def test_the_server_has_three_routes_and_escapes_labels():
    counted = await Counted().score([turn("1", assistant_id='a"} 1\nfake_series{x="\\')])
    health = Health(stall_timeout=300)
    with serve(HttpConfig(port=0), counted.series, health) as port:
        names = {family.name for family in text_string_to_metric_families(get(port, "/metrics")[1])}
        assert "evalstream_scores" in names
        assert "fake_series" not in names
        assert [get(port, path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
        with pytest.raises(EvalstreamError, match=rf"127\.0\.0\.1:{port}.*http\.port"):
            serve(HttpConfig(port=port), counted.series, health).__enter__()


def test_filtered_messages_are_counted_by_reason():
    counted, origin = Counted(), RecordSource(topic="in", partition=0, offset=0)
    for more in ({"filtered": "failed_call"}, {"options": InputOptions(sample=0.5)}, {}):
        counted.recorder.message_done(Delivery([], origin=origin, **more), "filtered")
    expected = {"failed_call": 1, "not_sampled": 1, "end_marker": 1}
    assert counted.by("filtered_total", "reason", topic="in") == expected


def test_a_chosen_label_never_repeats_one_of_a_series():
    chosen = "age reason flagged verdict attribute_age"
    for name, (kind, own, _) in SERIES.items():
        if CHOSEN in own and kind == "counter":
            count = len(own.replace(CHOSEN, chosen).split())
            (family,) = families({name: {("x",) * count: 1}}, chosen)
            assert len(family.samples[0].labels) == count, name
    (family,) = families({"results_total": {("bot", "adult", "fresh"): 1}}, "age")
    assert family.samples[0].labels == {
        "assistant": "bot",
        "attribute_age": "adult",
        "age": "fresh",
    }


@pytest.mark.parametrize(("port", "advised"), [(6066, "6071"), (6071, "PORT")])
def test_an_empty_host_is_warned_of_and_a_taken_port_is_not_advised(
    monkeypatch, caplog, port, advised
):
    monkeypatch.setattr("http.server.HTTPServer.server_bind", Mock(side_effect=OSError))
    http = HttpConfig(host="", port=port)
    with pytest.raises(EvalstreamError, match=f"HTTP__PORT={advised}"):
        serve(http, Counted().series, Health(300), spare_port=6071).__enter__()
    assert "every interface" in caplog.text
