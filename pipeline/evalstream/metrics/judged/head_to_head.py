"""The contests in a tournament's score that say fairly how two assistants compare."""

from typing import Any

from evalstream.model.result import Score


def fair_contests(score: Score) -> list[dict[str, Any]]:
    """Those that would have been played whoever had won the others.

    In king of the hill, a later challenger meets the first contestant only where that one has
    kept the crown, which is where it answered well. So a score with no `head_to_head`, as
    release 0.1 wrote it, has only its first round to offer.
    """
    if "head_to_head" in score.details:
        return _listed(score, "head_to_head")
    return [contest for contest in _listed(score, "contests") if contest.get("round", 1) == 1]


def contestants(score: Score) -> set[str]:
    return {one[side] for one in _listed(score, "contests") for side in ("left_id", "right_id")}


def _listed(score: Score, key: str) -> list[dict[str, Any]]:
    """A user's own tournament metric may put anything in its details."""
    listed = score.details.get(key)
    return [
        contest
        for contest in (listed if isinstance(listed, list) else ())
        if isinstance(contest, dict)
        and isinstance(contest.get("left_id"), str)
        and isinstance(contest.get("right_id"), str)
    ]
