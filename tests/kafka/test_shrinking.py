"""Whatever a turn holds, its clipped records fit, stay valid and keep their scores."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream import Batch, Score, SessionMetadata
from evalstream.engine.records import turn_result
from evalstream.kafka.client.producer import Write
from evalstream.kafka.shrinking import shrink_result, shrink_stored_turn
from evalstream.model.result import RecordSource, Result, RunnerCall, encode
from evalstream.model.settings import InputOptions
from evalstream.model.stored import StoredTurn
from evalstream.model.work import SessionWork, TurnWork

SOURCE = RecordSource(topic="t" * 249, partition=3, offset=17)


def tree(depth):
    return {"a": (inner := tree(depth - 1)), "b": inner} if depth else 0


TEXT = st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 3000))
VALUE = st.one_of(
    TEXT,
    st.integers(0, 11).map(tree),
    st.integers(0, 3000).map(lambda count: [{}] * count),
    st.integers(0, 3000).map(lambda count: {str(n): n for n in range(count)}),
    st.lists(TEXT, max_size=3),
)
OBJECT = st.dictionaries(TEXT.map("x{}".format), VALUE, max_size=3)
HISTORY = st.lists(TEXT.map(lambda text: {"role": "user", "content": text}), max_size=4)


@st.composite
def sessions(draw):
    texts = {name: draw(TEXT) for name in ("qa_id", "query", "assistant", "trace_id")}
    batch = Batch(
        **texts,
        **draw(OBJECT),
        context=draw(st.one_of(TEXT, st.lists(TEXT, max_size=3))),
        history=draw(HISTORY),
        agentic=draw(OBJECT),
        attributes=draw(st.dictionaries(TEXT, TEXT, max_size=3)),
    )
    scores = {f"m{n}": Score.ok(0.5) for n in range(draw(st.sampled_from([0, 70])))}
    scores["told"] = Score(value=1, reason=draw(TEXT), details=draw(OBJECT))
    scores["failed"] = Score.error("unreachable", detail=draw(TEXT))
    call = RunnerCall(name="bot", success=False, execution_time_ms=1, detail=draw(TEXT))
    metadata = SessionMetadata(session_id=draw(TEXT), assistant_id="bot", context=draw(TEXT))
    work = TurnWork(batch, SOURCE, runner_call=call, scores=scores)
    return SessionWork(metadata, [work], metadata.session_id, InputOptions(), SOURCE)


def clipped(shrink, record, limit):
    write = Write("topic", b"key", encode(record))
    shrink(write, limit)
    assert write.size <= limit
    return type(record).model_validate_json(write.value)


def verdicts(scores):
    return {name: (s.status, s.value, s.status == "ok" or s.reason) for name, s in scores.items()}


def stored(session):
    return StoredTurn(first="turns:3:17:0:aa", conversation=session.to_stored())


@settings(max_examples=60)
@given(sessions(), st.integers(3200, 30_000))
def test_a_result_and_a_stored_turn_fit_and_stay_valid(session, room):
    (work,) = session.turns
    limit = room + 100 * len(work.scores)
    result: Result = clipped(shrink_result, turn_result(session, work), limit)
    turn = clipped(shrink_stored_turn, stored(session), limit)
    (step,) = turn.conversation.steps
    assert result.clipped and turn.clipped
    assert result.source == step.source == SOURCE
    assert verdicts(result.scores) == verdicts(step.scores) == verdicts(work.scores)
    for text in (result.assistant, step.batch.assistant):
        assert work.batch.assistant.startswith(text.removesuffix("…"))


@pytest.mark.parametrize("large", [tree(14), [{}] * 50_000, "word " * 50_000])
def test_one_large_field_costs_the_others_nothing(large):
    history = [{"role": "user", "content": "Hello. " * 200}]
    batch = Batch(qa_id="1", query="?", assistant="So. " * 500, history=history, unknown=large)
    metadata = SessionMetadata(session_id="s", assistant_id="bot")
    session = SessionWork(metadata, [TurnWork(batch)], "s", InputOptions())
    (step,) = clipped(shrink_stored_turn, stored(session), 20_000).conversation.steps
    assert (step.batch.assistant, step.batch.history) == (batch.assistant, history)
