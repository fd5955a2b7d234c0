"""Loading and merging in SQL, held to `parse` and `merge`, and the store's file."""

import json
import random
import stat
import subprocess
import sys
from collections import defaultdict
from datetime import timedelta, timezone

import duckdb
import pytest

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.model.conversation import ModelCall
from evalstream.model.result import FileSource, RunnerCall, Score, SessionSummary, encode
from evalstream.results import database, loading, parsing
from evalstream.results.database import lasting_database, temporary_database
from evalstream.results.merging import merge
from evalstream.results.store import Block, Progress, Store, file_blocks, stored
from evalstream.results.views import AnswersRequest, OverviewRequest, TooSlowError
from tests.support.made_up_results import START, label, ok, result, store_of, write

CALL = RunnerCall(name="r", success=True, execution_time_ms=5)
FAILED_CALL = CALL.model_copy(update={"success": False})


def add(store, records):
    with store.database.writing() as session:
        first = loading.next_number(session)
        loading.add_results(session, list(map(encode, records)))
        loading.merge_repeats(session, first)


def random_records(rng, ids):
    def score():
        status, version = rng.choice(["ok", "ok", "error", "skipped"]), rng.choice("12")
        if status == "ok":
            return ok(rng.random(), version=version)
        return Score(status=status, reason=str(rng.random()), version=version)

    records = [
        result(
            session,
            at=rng.randrange(100),
            scored=rng.randrange(4),
            runner=rng.choice([None, CALL, FAILED_CALL]),
            attributes={"a": str(rng.random())},
            scores={metric: score() for metric in rng.sample("lmn", rng.randint(0, 3))},
        )
        for session in range(ids)
        for _ in range(rng.randint(1, 6))
    ]
    return rng.sample(records, len(records))


@pytest.mark.parametrize("batches", [1, 5])
def test_sql_merges_as_python_does_however_the_records_are_ordered_and_batched(batches):
    records = random_records(random.Random(batches), 400)
    by_id = defaultdict(list)
    for record in sorted(records, key=lambda record: record.scored_at):
        by_id[record.id].append(encode(record))
    expected = {key: merge(lines) for key, lines in by_id.items()}
    size = len(records) // batches + 1
    with store_of([]) as store:
        for first in range(0, len(records), size):
            add(store, records[first : first + size])
        whole = {each.id: each for each in store.results()}
        with store.snapshot() as snapshot:
            ids = {n: key for key, n in snapshot.numbers_of(list(expected)).items()}
            results = snapshot.rows(
                "SELECT n, time, answered, measured, flagged, value"
                " FROM results JOIN attributes USING (n)"
            )
            scores = snapshot.rows(
                "SELECT n, time, metric, version, value, code, newest"
                " FROM scores JOIN yardsticks USING (yardstick)"
            )
    assert {key: (one, sorted(one.older_versions)) for key, one in whole.items()} == {
        key: (one, sorted(one.older_versions)) for key, one in expected.items()
    }
    assert sorted((ids[n], *rest) for n, *rest in results) == sorted(
        (
            one.id,
            one.event_time.timestamp(),
            one.runner != FAILED_CALL,
            any(score.status == "ok" for score in one.scores.values()),
            any(score.passed is False for score in one.scores.values()),
            one.attributes["a"],
        )
        for one in expected.values()
    )
    assert sorted((ids[n], *rest) for n, *rest in scores) == sorted(
        (one.id, one.event_time.timestamp(), name, s.version, s.value, s.reason, newest)
        for one in expected.values()
        for name, s in one.every_score()
        for newest in [one.scores[name] is s]
    )


def test_the_latest_ok_score_and_the_latest_answer_win():
    error = Score(status="error", reason="timeout", version="v1")
    records = [
        result(scored=3, runner=FAILED_CALL, assistant=None, scores={"m": error}),
        result(scored=2, runner=CALL, assistant="No.", scores={"m": ok(0.1)}),
        result(scored=2, runner=CALL, assistant="Yes.", scores={"m": ok(0.9)}),
        result(scored=1, runner=CALL, assistant="Early.", scores={"m": ok(0.5)}),
    ]
    with store_of(records) as store:
        [one] = store.results()
    assert (one.assistant, one.scores["m"].value) == ("Yes.", 0.9)


def spoilt(value):
    """The value with each part in turn missing, or replaced by something else."""
    for key in value if isinstance(value, dict) else ():
        yield {name: inner for name, inner in value.items() if name != key}
        for other in (None, 7, -1.5, True, "0.5", "text", [], {}, *spoilt(value[key])):
            yield value | {key: other}


def test_a_line_is_taken_if_and_only_if_parse_takes_it():
    whole = result(
        scores={"m": ok(0.2, "Why."), "n": Score.error("timeout", detail="Slow.")},
        runner=CALL,
        model_call=ModelCall(input_tokens=3),
        source=FileSource(file="f", line=1),
        attributes={"tenant": "a"},
    ).model_copy(update={"session": SessionSummary(turns=1, closed_by="idle")})
    variants = list(spoilt(json.loads(encode(whole))))
    lines = [
        json.dumps(v | {"id": str(n)} if v.get("id") == whole.id else v)
        for n, v in enumerate(variants)
    ]
    good, refused = set(), set()
    for number, line in enumerate(lines):
        try:
            good.add(parsing.parse(line.encode()).id)
        except UnreadableError:
            refused.add(str(number))
    named = set()
    block = Block([line.encode() for line in lines], str)
    with stored([block], Progress(""), lambda place, _: named.add(place)) as store:
        assert {each.id for each in store.results()} == good
    assert [lines[int(n)] for n in named ^ refused] == []


@pytest.mark.parametrize("hours", [0, 5.5, -3.5, -0.5])
def test_a_time_in_any_zone_is_the_same_time(hours):
    time = (START + timedelta(seconds=0.25)).astimezone(timezone(timedelta(hours=hours)))
    with store_of([result(event_time=time)]) as store:
        assert store.catalog().first == START.timestamp() + 0.25


def test_lines_are_named_across_blocks_in_a_file_as_windows_saves_it(tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 1000)
    lines = [encode(result(n, query="a\0b")) for n in range(5)]
    lines[1:1], lines[5:5] = [b"", b"  "], [b"\xff"]
    (path := tmp_path / "r").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join([*lines, b'{"metric": 1']))
    named, progress = [], Progress("")
    with stored(file_blocks([path]), progress, lambda place, _: named.append(place)) as store:
        assert [each.query for each in store.results()] == ["a\0b"] * 5
    assert (named, progress.records) == ([f"{path}:6", f"{path}:9"], 5)


def test_a_huge_record_still_counts_with_its_texts_cut():
    with store_of([result(context="a" * 5_000_000, scores={"m": ok(0)})]) as store:
        [one] = store.results()
        assert store.figures()["metrics"]["m"]["flagged"] == 1
    assert (one.clipped, len(one.context), one.query) == (True, 150_000, "Question s q?")


def test_expiry_keeps_the_newest_within_the_span_and_the_size():
    records = [result(n, scored=n, who=f"{n // 500}", scores={"m": ok(0)}) for n in range(1500)]
    labels = [label(records[0]), label(records[-1]), label(metric="feedback", trace_id="t")]
    labels.append(label(metric="feedback", session_id="1499", qa_id="q"))
    with store_of([*records, *labels]) as store:

        def left(before, most_bytes):
            with store.database.writing() as session:
                loading.expire(session, START.timestamp() + before, most_bytes)
                size, labels = session.row(
                    "SELECT sum(size), (SELECT count(*) FROM labels) FROM records"
                )
            kept = [int(each.session_id) for each in store.results()]
            assert store.overview(OverviewRequest()).total.figures[0].flagged == len(kept)
            assert kept == list(range(kept[0], 1500)) and size < most_bytes
            return len(kept), labels

        assert left(600, 10**9) == (900, 2)
        assert [each.assistant_id for each in store.catalog().assistants] == ["2", "1"]
        assert 200 < left(600, 500_000)[0] < 400


def test_a_view_that_misses_its_deadline_is_stopped_and_the_next_one_runs():
    with temporary_database() as opened:
        with pytest.raises(TooSlowError), opened.reading(0.05) as session:
            session.rows("SELECT sum(hash(range)) FROM range(1000000000000)")
        with opened.reading(60) as session:
            assert session.row("SELECT count(*) FROM results") == (0,)


def test_a_temporary_store_has_no_file_that_a_crash_could_leave(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with store_of([result()]) as store:
        store.database.checkpoint()
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert list(tmp_path.iterdir()) == []


def test_a_lasting_store_is_private_is_one_processes_and_is_made_again_by_another_version(
    tmp_path, monkeypatch
):
    path = tmp_path / "it's new" / "store.duckdb"

    def count():
        with lasting_database(path) as opened:
            return Store(opened, Progress("")).answers(AnswersRequest()).total

    with lasting_database(path) as opened:
        add(Store(opened, Progress("")), [result()])
        opened.checkpoint()
        assert {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in path.parent.iterdir()} == {0}
        script = "import sys, pathlib, evalstream.results.database as d\n"
        script += "with d.lasting_database(pathlib.Path(sys.argv[1])): pass"
        other = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
        assert "is in use by another process" in other.stderr
    assert (count(), list(path.parent.iterdir())) == (1, [path])
    monkeypatch.setattr(database, "_VERSION", "another")
    assert count() == 0


@pytest.mark.parametrize("kind", ["results", "database"])
def test_a_file_that_is_no_store_is_left_alone(tmp_path, kind):
    path = write(tmp_path, [result()])
    if kind == "database":
        with duckdb.connect(path := tmp_path / "mine.duckdb") as connection:
            connection.execute("CREATE TABLE mine AS SELECT 1")
    before = path.read_bytes()
    with pytest.raises(EvalstreamError, match="can't be opened as a store"), lasting_database(path):
        pass
    assert path.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_results_that_powershell_redirected_are_read(tmp_path, encoding):
    lines = "".join(encode(result(n, query="Où?")).decode() + "\r\n" for n in range(2))
    (path := tmp_path / "r").write_bytes(lines.encode(encoding))
    with stored(file_blocks([path]), Progress(""), pytest.fail) as store:
        assert [each.query for each in store.results()] == ["Où?"] * 2
    path.write_bytes(b"BZh9...")
    with pytest.raises(EvalstreamError, match="bzcat"):
        list(file_blocks([path]))
