from datetime import UTC, datetime

from evalstream import Pii, Score
from evalstream.telemetry.recorder import Recorder
from evalstream.telemetry.series import Gauges, Series
from evalstream.telemetry.settings import TelemetryConfig
from tests.support.library import Stated, run, turn

CARD = "It is 4111 1111 1111 1111, or 5555 5555 5555 4444."


def findings(recorder):
    return {
        tuple(sample.labels.values()): sample.value
        for family in Series(recorder, {}, Gauges).collect()
        for sample in family.samples
        if sample.name == "evalstream_findings_total"
    }


async def counted(metrics, items, options=None, **config):
    recorder = Recorder(TelemetryConfig(**config), metrics, ["in"], [])
    await run(items, metrics, live=True, observer=recorder, options=options or {})
    return findings(recorder)


async def test_every_kind_starts_at_zero_and_the_type_decides_not_the_name():
    metrics = [Pii(name="leaks", kinds=["card", "iban"]), Stated(name="pii")]
    found = await counted(metrics, [turn("1", assistant=CARD, score=0)])
    assert found == {("bot", "leaks", "card"): 1, ("bot", "leaks", "iban"): 0}


async def test_an_answer_counts_once_whatever_the_metrics_and_its_session():
    metrics = [Pii(name="first", kinds=["card"]), Pii(name="second", kinds=["card", "email"])]
    items = [turn("1", assistant=f"{CARD} ada@corp.io")]
    assert await counted(metrics, items, {"session_idle": 60}) == {
        ("bot", "first", "card"): 1,
        ("bot", "second", "card"): 0,
        ("bot", "second", "email"): 1,
    }


async def test_questions_and_stale_turns_are_not_counted():
    assert not await counted([Pii(reads="question")], [turn("1", query=CARD)])
    old = turn("1", assistant=CARD, event_time=datetime(2020, 1, 1, tzinfo=UTC))
    assert set((await counted([Pii()], [old], {"max_age": 60})).values()) == {0}


async def test_a_shadow_is_not_counted():
    result = (await run([turn("1", assistant=CARD)], [Pii()])).results[0]
    recorder = Recorder(TelemetryConfig(), [Pii()], ["in"], [])
    recorder.result_written(result.model_copy(update={"shadow_of": "production"}), stale=False)
    assert not findings(recorder)


async def test_label_values_are_capped_and_never_come_from_details():
    class Own(Pii):
        async def score(self, turn):
            return Score.ok(1.0, kinds=["card", turn.qa_id, {}] if turn.qa_id != "0" else 7)

    items = [turn(str(n), f"s{n}", f"bot-{n}") for n in range(4)]
    assert await counted([Own(kinds=["card"])], items, max_values=1) == {
        ("bot-0", "own", "card"): 0,
        ("other", "own", "card"): 3,
    }
