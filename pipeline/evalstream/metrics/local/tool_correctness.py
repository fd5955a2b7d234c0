"""Whether the assistant called the tools that it should have."""

import json
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from evalstream.errors import ConfigError, suggest
from evalstream.metrics.base import Metric
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# Each key of `tool_weights`, and the detail that reports that part.
_PARTS = {
    "selection": "tool_selection_correct",
    "parameters": "parameter_accuracy",
    "sequence": "sequence_correct",
    "utilization": "result_utilization",
}


class _ToolCall(NamedTuple):
    name: str
    parameters: object
    step: object

    @property
    def signature(self) -> tuple[str, str]:
        return self.name, json.dumps(self.parameters, sort_keys=True, default=repr)


class ToolCorrectness(Metric):
    """The tool calls are the expected ones: names, parameters and order."""

    _compares = True
    also_needs = ("expected_tools",)
    """Checked in `score`, and named here for `evalstream metrics`."""
    threshold = 1.0
    instant = True

    def __init__(
        self, *, k: int = 3, tool_weights: dict[str, float] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        if k < 1:
            raise ConfigError(f"k must be at least 1, not {k}.")
        self.k = k
        self.tool_weights = dict.fromkeys(_PARTS, 0.25)
        for part, weight in (tool_weights or {}).items():
            if part not in _PARTS:
                raise ConfigError(f"tool_weights has no key {part!r}. {suggest(part, _PARTS)}")
            if not 0 <= weight < math.inf:
                raise ConfigError(f"tool_weights.{part} must be 0 or more, not {weight}.")
            self.tool_weights[part] = float(weight)
        if not any(self.tool_weights.values()):
            raise ConfigError("tool_weights can't all be 0.")

    def yardstick(self) -> object:
        return [self.k, self.tool_weights]

    async def score(self, turn: Turn) -> Score:
        expected = turn.ground_truth_agentic.get("expected_tools")
        if expected is None:
            return Score.skipped("no_expected_tools")
        if not isinstance(expected, list) or not all(map(_names_a_tool, expected)):
            return Score.skipped("invalid_expected_tools")
        parts = _compare(turn, expected)
        weights = self.tool_weights
        # Divided by the same sum, a perfect turn is exactly 1 whatever the weights.
        value = sum(weights[part] * parts[part] for part in weights) / sum(weights.values())
        faults = [part for part in weights if weights[part] and parts[part] < 1]
        reason = f"Falls short in: {', '.join(faults)}." if faults else None
        return Score.ok(value, reason, **{_PARTS[part]: parts[part] for part in _PARTS})

    async def score_session(self, turns: Sequence[Turn], scores: Sequence[Score]) -> Score:
        """The mean, with the chance that any (pass@k) or all (pass^k) of k turns are right."""
        session = await super().score_session(turns, scores)
        if session.status != "ok":
            return session
        passes = [self.passes(score.value) for score in scores if score.value is not None]
        session.details |= {"k": self.k, "correct": sum(passes)}
        for name, chance in (("pass_at_k", self._any_of_k), ("pass_pow_k", self._all_of_k)):
            estimate = self.statistical_mode.rate(sum(passes), len(passes), chance)
            session.details[name] = estimate.mean
            session.details |= {f"{name}_{end}": at for end, at in estimate.interval.items()}
        return session

    def _any_of_k(self, rate: float) -> float:
        return 1 - (1 - rate) ** self.k

    def _all_of_k(self, rate: float) -> float:
        return rate**self.k


def _names_a_tool(call: object) -> bool:
    return isinstance(call, dict) and isinstance(call.get("tool_name"), str)


def _compare(turn: Turn, expected_tools: list[dict[str, Any]]) -> dict[str, float]:
    tools_used = turn.tool_calls
    if not expected_tools or not tools_used:
        return dict.fromkeys(_PARTS, float(not expected_tools and not tools_used))
    numbered = all(call.get("step") is not None for call in (*expected_tools, *tools_used))
    expected, used = _calls(expected_tools, numbered), _calls(tools_used, numbered)
    wanted, called = {call.name for call in expected}, {call.name for call in used}
    pairs = _pair(expected, used)
    # A tool that was never called is one miss, however often it was expected.
    total = sum(call.name in called for call in expected) + len(wanted - called)
    ordered = turn.ground_truth_agentic.get("tool_sequence_matters") is not False
    return {
        "selection": len(wanted & called) / len(wanted | called),
        "parameters": sum(_agreement(a.parameters, b.parameters) for a, b in pairs) / total,
        "sequence": sum(a.step == b.step for a, b in pairs) / total if ordered else 1.0,
        "utilization": float(turn.agentic.get("final_answer_uses_tools") is True),
    }


def _calls(calls: list[dict[str, Any]], numbered: bool) -> list[_ToolCall]:
    """Unless every call has a step, a call's place in its list is its step."""
    return [
        _ToolCall(
            str(call.get("tool_name")),
            call.get("parameters") or {},
            call["step"] if numbered else place,
        )
        for place, call in enumerate(calls)
    ]


def _pair(expected: list[_ToolCall], used: list[_ToolCall]) -> list[tuple[_ToolCall, _ToolCall]]:
    """Each expected call with an identical one if any is left, else the next of its name."""
    pairs = []
    for key in (attrgetter("signature"), attrgetter("name")):
        free: defaultdict[object, deque[int]] = defaultdict(deque)
        for place, call in enumerate(used):
            free[key(call)].append(place)
        unpaired, taken = [], set()
        for call in expected:
            if places := free[key(call)]:
                taken.add(places[0])
                pairs.append((call, used[places.popleft()]))
            else:
                unpaired.append(call)
        expected, used = unpaired, [call for place, call in enumerate(used) if place not in taken]
    return pairs


def _agreement(expected: object, used: object) -> float:
    if expected == used:
        return 1.0
    if not (isinstance(expected, dict) and isinstance(used, dict)):
        return 0.0
    same = sum(key in used and used[key] == value for key, value in expected.items())
    return same / len(expected.keys() | used.keys())
