"""The worst answers, each in its conversation."""

import heapq
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from evalstream.model.evidence import evidence_in, marked, with_evidence
from evalstream.model.result import Score
from evalstream.model.text import one_line
from evalstream.report.contents import Side, Yardstick, side_of
from evalstream.report.store import Store, time_of
from evalstream.report.summary import label
from evalstream.results.merging import Merged

_MOST_ANSWERS = 1000
_PER_LIST = 200
_BEFORE, _AFTER, _OF_A_SESSION = 8, 3, 20
_LONGEST_SESSION = 2000
_MOST_RIVALS = 4
_LONGEST_TEXT, _LONGEST_NOTE, _MOST_ITEMS = 4000, 600, 40
_TEXTS = {"query": "query", "answer": "assistant", "context": "context", "reference": "reference"}

_Entry = tuple[float, str, str, str]
"""How bad, and the ids that find the result again. Its own is a hash, so ties fall evenly."""


class Worst:
    """Keeps a list for each metric and assistant, so that one of them can't crowd out the rest."""

    def __init__(self, store: Store, yardsticks: Sequence[Yardstick], sides: Mapping[Side, int]):
        self._store, self._sides = store, sides
        self._higher_is_better = {
            yardstick: store.contents.higher_is_better(yardstick) is not False
            for yardstick in yardsticks
            if yardstick.kind != "best_of"
        }
        self._lists: dict[tuple[int, Yardstick], list[_Entry]] = {}
        self._failing = 0

    def add(self, result: Merged) -> None:
        failing = False
        for name, score in result.every_score():
            if score.passed is not False or score.status != "ok" or score.value is None:
                continue
            yardstick = Yardstick(result.kind, name, score.version)
            if yardstick not in self._higher_is_better:
                continue
            failing = True
            badness = 1 - score.value if self._higher_is_better[yardstick] else score.value
            side = self._sides.get(side_of(result), len(self._sides))
            entries = self._lists.setdefault((side, yardstick), [])
            keep = heapq.heappush if len(entries) < _PER_LIST else heapq.heappushpop
            keep(entries, (badness, result.id, result.session_id, result.qa_id or ""))
        self._failing += failing

    def data(self, room: int, size: Callable[[object], int]) -> dict[str, Any]:
        """As many as fit in `room` bytes. Answers name their turns by place in one shared list."""
        answers: list[dict[str, Any]] = []
        turns: list[dict[str, Any]] = []
        places: dict[str, int] = {}
        for result in self._in_turn():
            conversation, length = self._conversation(result)
            rivals = self._rivals(result)
            shown = (result, *conversation, *rivals)
            new = {one.id: _turn(one) for one in shown if one.id not in places}
            cost = size(list(new.values())) + 10 * len(shown) + 80
            if cost > room:
                continue
            room -= cost
            for result_id, turn in new.items():
                places[result_id] = len(turns)
                turns.append(turn)
            answers.append(
                {
                    "turn": places[result.id],
                    "conversation": [places[one.id] for one in conversation],
                    "length": length,
                    "rivals": [places[one.id] for one in rivals],
                }
            )
        return {"failing": self._failing, "answers": answers, "turns": turns}

    def _in_turn(self) -> Iterator[Merged]:
        """The worst of each list, then the second worst of each, and so on."""
        seen: set[str] = set()
        lists = (sorted(entries, reverse=True) for _, entries in sorted(self._lists.items()))
        for entry in (entry for rank in zip_longest(*lists) for entry in rank if entry):
            _, result_id, session_id, qa_id = entry
            if result_id not in seen and len(seen) < _MOST_ANSWERS:
                seen.add(result_id)
                yield self._store.get(session_id, qa_id, result_id)

    def _conversation(self, result: Merged) -> tuple[list[Merged], int]:
        """The turns around it, and how many there are in all.

        A shadow answered in production's conversation.
        """
        side = side_of(result)
        if result.kind == "turn" and result.shadow_of is not None:
            side = Side(result.shadow_of, None)
        turns = self._store.conversation(result.session_id, side, _LONGEST_SESSION)
        if result.kind == "session":
            last = turns[-_OF_A_SESSION:]
            return [self._store.get(result.session_id, *turn) for turn in last], len(turns)
        at = next((n for n, (qa_id, _) in enumerate(turns) if qa_id == result.qa_id), None)
        if at is None:
            return [result], 1
        return [
            result if turn == turns[at] else self._store.get(result.session_id, *turn)
            for turn in turns[max(0, at - _BEFORE) : at + 1 + _AFTER]
        ], len(turns)

    def _rivals(self, result: Merged) -> list[Merged]:
        """What other assistants said to the same question."""
        if result.kind != "turn":
            return []
        answers = self._store.answers(result.session_id, result.qa_id, _MOST_RIVALS + 1)
        return [
            one for one in answers if side_of(one) != side_of(result) and one.query == result.query
        ]


def _turn(result: Merged) -> dict[str, Any]:
    facts = {
        "session": result.session_id,
        "turn": result.qa_id,
        "trace": result.trace_id,
        "source": result.source,
        "closed by": result.session and result.session.closed_by,
        "runner error": result.runner and (result.runner.detail or result.runner.error),
    }
    # Failures first, so that the bound never hides the reason why it is here.
    scores = sorted(result.every_score(), key=lambda item: item[1].passed is not False)
    texts = {name: getattr(result, field) for name, field in _TEXTS.items()}
    marks = {
        name: marked(result.scores.values(), _TEXTS[name], text[:_LONGEST_TEXT])
        for name, text in texts.items()
        if text
    }
    return {
        "kind": result.kind,
        "who": label(side_of(result)),
        "time": time_of(result),
        **{name: _clip(text) for name, text in texts.items()},
        "marks": {name: found for name, found in marks.items() if found},
        "facts": [
            [one_line(name, 80), one_line(str(value))]
            for name, value in [*facts.items(), *result.attributes.items()][:_MOST_ITEMS]
            if value is not None
        ],
        "scores": [_score(name, score) for name, score in scores[:_MOST_ITEMS]],
    }


def _score(name: str, score: Score) -> dict[str, Any]:
    measured = score.status == "ok"
    failed = measured and score.passed is False
    unmarked = (with_evidence(score, []) if evidence_in(score) else score).details
    details = json.dumps(unmarked, ensure_ascii=False) if failed and unmarked else None
    return {
        "metric": one_line(name, 80),
        "status": ("failed" if failed else "passed") if measured else score.status,
        "value": round(score.value, 3) if measured and score.value is not None else None,
        "reason": _clip(score.reason, 2 * _LONGEST_NOTE if failed else _LONGEST_NOTE),
        "details": _clip(details, _LONGEST_NOTE),
    }


def _clip(text: str | None, longest: int = _LONGEST_TEXT) -> str | None:
    if text is None or len(text) <= longest:
        return text
    return f"{text[:longest]}… [{len(text) - longest:,} more characters]"
