"""Scoring one made-up turn the way the engine does."""

from evalstream.coroutines import run_at_once
from evalstream.engine.measuring import measure, measure_at_once
from evalstream.engine.scoring import declares_instant, lacking
from evalstream.model.turn import Turn


async def score_turn(metric, turn):
    if declares_instant(metric):
        return lacking(metric, turn) or measure_at_once(metric, metric.score, (turn,))
    return lacking(metric, turn) or await measure(metric, metric.score, turn)


def score(metric, answer, query="Can you tell me?", **fields):
    """For local metrics, which never wait, so no event loop is needed."""
    return run_at_once(score_turn(metric, Turn(query=query, assistant=answer, **fields)))
