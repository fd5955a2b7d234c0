import random

import pytest

from evalstream import Metric, Score
from evalstream.engine.retry_history import linked, whole
from evalstream.model.result import encode
from evalstream.model.stored import Retry
from tests.support.library import run, turn


class Failing(Metric):
    """Fails on the turns that say so, and keeps the history that each was given."""

    def __init__(self):
        super().__init__()
        self.histories = {}

    async def score(self, turn):
        self.histories[turn.qa_id] = turn.history
        return Score.error("down") if turn.extra["fails"] else Score.ok(1)


async def retries_of(items):
    """As the topic would hold them after compaction."""
    metric = Failing()
    sink = await run(items, [metric])
    stored = [Retry.model_validate_json(encode(each)) for each in sink.retries]
    return {each.id: each for each in stored if each.kind == "turn"}, metric.histories


def step(retry):
    return retry.conversations[0].steps[0].batch


@pytest.mark.parametrize("seed", range(12))
async def test_every_retry_gives_back_the_history_that_its_turn_had(seed):
    dice = random.Random(seed)
    share, items = dice.choice([0.02, 0.3, 1]), []
    for number in range(260):
        # Now and then an earlier turn is sent again.
        qa_id = dice.randrange(number) if number and dice.random() < 0.05 else number
        answer = "" if qa_id % 7 == 3 else f"answer {qa_id}"
        items.append(turn(str(qa_id), assistant=answer, fails=dice.random() < share))
    retries, histories = await retries_of(items)
    for retry in retries.values():
        full = whole(retry, retries.get)
        assert step(full).history == histories[step(retry).qa_id]
        assert linked(full, retry.earlier_history) == retry


async def test_retries_grow_with_the_session_and_not_with_its_square():
    items = [turn(str(n), assistant="word " * 300, fails=True) for n in range(300)]
    retries, _ = await retries_of(items)
    assert sum(len(encode(each)) for each in retries.values()) < 3 * 300 * 1700


@pytest.mark.parametrize("fault", ["gone", "replaced"])
async def test_a_broken_chain_gives_no_history_rather_than_a_wrong_one(fault):
    retries, _ = await retries_of([turn(str(n), fails=True) for n in range(6)])
    *_, broken, _, last = retries.values()
    if fault == "gone":
        del retries[broken.id]
    else:
        step(broken).history[0]["content"] = "Another session's question."
    assert whole(last, retries.get) is None
