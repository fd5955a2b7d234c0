"""What a set of results holds, learnt while it is read, so that one more pass can sum it up."""

from importlib import import_module
from typing import NamedTuple

from evalstream.metrics.catalog import METRICS
from evalstream.model.audit import picks_in
from evalstream.model.result import Result
from evalstream.report.tallies import Commonest

_MOST_ATTRIBUTES = 100
_MOST_AUDITED, _MOST_AUDITORS = 1000, 10
_MOST_DIRECTIONS = 10_000


class Side(NamedTuple):
    """Who answered."""

    assistant_id: str
    shadow_of: str | None


class Yardstick(NamedTuple):
    """Scores can be added up or compared only if all of this is the same."""

    kind: str
    metric: str
    version: str


class Contents:
    def __init__(self) -> None:
        self.sides = Commonest[Side]()
        self.yardsticks = Commonest[Yardstick]()
        self.attributes: dict[str, Commonest[str]] = {}
        self.auditors: dict[Yardstick, set[str]] = {}
        """For each metric that was audited, the metrics that did so."""
        self._examples: dict[tuple[str, str, bool], float] = {}

    def add(self, result: Result) -> None:
        for metric, score in result.scores.items():
            self.yardsticks.add(Yardstick(result.kind, metric, score.version))
            measured = score.value is not None and score.passed is not None
            if measured and len(self._examples) < _MOST_DIRECTIONS:
                self._examples[metric, score.version, bool(score.passed)] = score.value or 0.0
            for pick in picks_in(score):
                self._add_auditor(Yardstick(result.kind, pick["metric"], pick["version"]), metric)
        if result.kind == "best_of":
            return
        self.sides.add(side_of(result))
        for name, value in result.attributes.items():
            if name not in self.attributes and len(self.attributes) < _MOST_ATTRIBUTES:
                self.attributes[name] = Commonest()
            if name in self.attributes:
                self.attributes[name].add(spelling(value))

    def _add_auditor(self, audited: Yardstick, auditor: str) -> None:
        if audited in self.auditors or len(self.auditors) < _MOST_AUDITED:
            known = self.auditors.setdefault(audited, set())
            if len(known) < _MOST_AUDITORS:
                known.add(auditor)

    def is_auditor(self, metric: str) -> bool:
        return any(metric in names for names in self.auditors.values())

    def shown(self) -> list[Yardstick]:
        """Commonest first, without sessions' means of turn scores, which repeat the turns."""
        every = self.yardsticks.top()
        of_turns = {yardstick.metric for yardstick in every if yardstick.kind == "turn"}
        return [one for one in every if one.kind != "session" or one.metric not in of_turns]

    def higher_is_better(self, yardstick: Yardstick) -> bool | None:
        """Results don't say, but a pass and a failure together do. None if nothing tells."""
        _, metric, version = yardstick
        passed, failed = (self._examples.get((metric, version, side)) for side in (True, False))
        if passed is not None and failed is not None and passed != failed:
            return passed > failed
        if metric not in METRICS:
            return None
        module, _, name = METRICS[metric].partition(":")
        return bool(getattr(import_module(module), name).higher_is_better)


def side_of(result: Result) -> Side:
    return Side(result.assistant_id or "", result.shadow_of)


def spelling(value: str | bool | float) -> str:
    """An attribute's value as a group's name."""
    return str(value).lower() if isinstance(value, bool) else str(value)[:200]
