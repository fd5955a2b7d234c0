"""From the outcomes of old and new answers to a decision, as docs/reference/gate.md has it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalstream.gate import exact

Outcome = Literal["passed", "failed", "cleared", "skipped", "not_applicable", "error"]
"""`cleared` is a skip that rules the fault out, as when an answer makes no claim. `skipped` is any
other skip that is due to the answer, and `not_applicable` is one that is due to the row."""

Verdict = Literal["ok", "worse", "repeated", "over its limit", "can't tell", "not checked"]

_MEASURED = ("passed", "failed")
_DECIDED = (*_MEASURED, "cleared")
_SKIPPED: tuple[Outcome, ...] = ("cleared", "skipped", "not_applicable")
# Among many sessions, a metric that applies to few may lose one or two of them by chance.
_PLAIN_LOSS = 3
# Over this many turns, a metric that lost most of them has collapsed, however few their sessions.
_COLLAPSE = 10
# The share of failures that the alerts, too, take for high when they are given no limit.
_HIGH_RATE = 0.25


@dataclass(frozen=True)
class Case:
    """One turn of the set. Outcomes are by metric."""

    session: str
    old: Mapping[str, Outcome]
    """Empty if the row has no answer."""
    new: Mapping[str, Outcome]
    """Empty if the runner failed."""
    must_pass: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rules:
    metrics: Sequence[str]
    max_failure_rates: Mapping[str, float] = field(default_factory=dict)
    max_repeat_rate: float = 0.0
    max_missing: float = 0.05


class Objection(NamedTuple):
    verdict: Verdict
    text: str


class Share(NamedTuple):
    part: int
    whole: int

    def exceeds(self, limit: float) -> bool:
        return self.part > limit * self.whole + 1e-9

    def __str__(self) -> str:
        return f"{self.part:,} of {self.whole:,}"


@dataclass
class Check:
    """What was found for one metric. Cases are given by their place in the set."""

    metric: str
    old: Share
    new: Share
    """The answers that failed, of those that were measured."""
    worse: list[int]
    """The new answer fails, and the old one didn't."""
    better: list[int]
    """The other way round, apart from past failures."""
    lost: list[int]
    """The old answer passed, and the metric skips the new one."""
    due: list[int]
    """Past failures, whose new answers have to pass."""
    repeated: list[int]
    """Those of them that were not shown to."""
    chance: float | None = None
    """That it would look this much worse with nothing changed. None if too few can be compared."""
    is_checked: bool = False
    findings: list[Objection] = field(default_factory=list)
    """Each fails the gate."""

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return self.findings[0].verdict
        return "ok" if self.is_checked else "not checked"


@dataclass
class Decision:
    checks: list[Check]
    problems: list[str]
    """What fails the gate, and is of no one metric."""
    warnings: list[str]

    @property
    def failures(self) -> list[str]:
        return [*self.problems, *(each.text for check in self.checks for each in check.findings)]


def decide(cases: Sequence[Case], rules: Rules) -> Decision:
    passing = {metric: len(_passing_sessions(cases, metric)) for metric in rules.metrics}
    fewest = exact.fewest_sessions(sum(map(bool, passing.values())))
    # Too few sessions for a test of each metric may still do for one test of them all.
    if is_pooled := max(passing.values()) < fewest:
        fewest = exact.fewest_sessions(1)
    testable = {metric for metric, sessions in passing.items() if sessions >= fewest}
    checks = [_count(cases, metric, metric in testable, rules) for metric in rules.metrics]
    _compare(cases, [check for check in checks if check.metric in testable], is_pooled)
    decision = Decision(checks, [], [])
    for check in checks:
        check.findings += _repeats(cases, check, rules)
        check.findings += _limit(cases, check, rules)
        check.findings += _errors(cases, check, rules)
        if check.metric not in testable:
            check.findings += _untestable(cases, check, rules, fewest, alone=not testable)
        if not check.findings and check.metric not in rules.max_failure_rates:
            check.findings += _collapse(cases, check)
        sees_a_fault = any(cases[n].old.get(check.metric) != "passed" for n in check.due)
        has_limit = rules.max_failure_rates.get(check.metric, 1) < 1 and check.new.whole > 0
        holds_repeats = sees_a_fault and rules.max_repeat_rate < 1
        check.is_checked = check.metric in testable or has_limit or holds_repeats
        decision.warnings += _warnings(cases, check, rules, fewest)
    decision.problems += _problems(cases, checks, rules, fewest)
    return decision


def _passing_sessions(cases: Sequence[Case], metric: str) -> set[str]:
    """Those in which a new failure would show."""
    return {
        case.session
        for case in cases
        if case.old.get(metric) == "passed"
        and case.new.get(metric, "error") != "error"
        and metric not in case.must_pass
    }


def _count(cases: Sequence[Case], metric: str, is_testable: bool, rules: Rules) -> Check:
    pairs = [(case.old.get(metric), case.new.get(metric)) for case in cases]

    def having(old: Sequence[Outcome], new: Sequence[Outcome]) -> list[int]:
        return [n for n, pair in enumerate(pairs) if pair[0] in old and pair[1] in new]

    sides = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
    old, new = (Share(side["failed"], side["failed"] + side["passed"]) for side in sides)
    due = [n for n, case in enumerate(cases) if metric in case.must_pass]
    # A set of past failures that nobody marked. Nothing can be worse than these.
    if not (due or is_testable or metric in rules.max_failure_rates) and _is_of_failures(
        old, cases
    ):
        due = [n for n, pair in enumerate(pairs) if pair[0] == "failed"]
    return Check(
        metric,
        old,
        new,
        worse=having(["passed", "cleared"], ["failed"]),
        better=sorted({*having(["failed"], ["passed", "cleared"])} - {*due}),
        lost=having(["passed"], _SKIPPED),
        due=due,
        repeated=[n for n in due if pairs[n][1] not in ("passed", "cleared")],
    )


def _is_of_failures(old: Share, cases: Sequence[Case]) -> bool:
    """One failure among the few rows that a metric applies to is ordinary traffic."""
    is_most_of_the_set = 2 * old.part > sum(bool(case.old) for case in cases)
    return old.exceeds(2 / 3) and (is_most_of_the_set or old.part >= 2 * _PLAIN_LOSS)


def _more_failures(old: Outcome | None, new: Outcome | None) -> int:
    return (new == "failed") - (old == "failed") if old in _DECIDED and new in _DECIDED else 0


def _more_skips(old: Outcome | None, new: Outcome | None) -> int:
    return (old == "passed" and new in _SKIPPED) - (new == "passed" and old in _SKIPPED)


_Loss = Callable[[Outcome | None, Outcome | None], int]


def _by_session(cases: Sequence[Case], parts: Sequence[tuple[str, _Loss]]) -> list[int]:
    """A past failure was picked for failing, so its mending must not pay for a new failure."""
    totals: dict[str, int] = defaultdict(int)
    for metric, loss in parts:
        for case in cases:
            if metric not in case.must_pass:
                totals[case.session] += loss(case.old.get(metric), case.new.get(metric))
    return sorted(total for total in totals.values() if total)


def _compare(cases: Sequence[Case], checks: Sequence[Check], is_pooled: bool) -> None:
    parts = [(check.metric, loss) for check in checks for loss in (_more_failures, _more_skips)]
    # What failed one metric often failed others, so the ordinary turns are also tested alone.
    ordinary = [case for case in cases if not case.must_pass]
    losses = {}
    for test in [tuple(parts)] if is_pooled else [(part,) for part in parts]:
        losses[test, "all"] = _by_session(cases, test)
        if (some := _by_session(ordinary, test)) != losses[test, "all"]:
            losses[test, "ordinary"] = some
    chances = exact.chances(losses)

    def chance_of(part: tuple[str, _Loss]) -> float:
        if is_pooled and sum(_by_session(cases, [part])) <= 0:
            return 1.0
        return min(chance for (test, _), chance in chances.items() if part in test)

    for check in checks:
        name = check.metric
        failures, skips = chance_of((name, _more_failures)), chance_of((name, _more_skips))
        check.chance = min(failures, skips)
        if failures <= exact.ALPHA:
            text = (
                f"{name} is worse: {len(check.worse):,} new answers fail where the old ones "
                f"didn't, against {len(check.better):,} the other way "
                f"(p {shown_chance(failures, '= ')})."
            )
            check.findings.append(Objection("worse", text))
        if skips <= exact.ALPHA:
            text = (
                f"{name} skips {len(check.lost):,} new answers whose old ones passed, which is too "
                f"many for chance (p {shown_chance(skips, '= ')})."
            )
            check.findings.append(Objection("can't tell", text))


def shown_chance(chance: float, equals: str = "") -> str:
    return "< 0.001" if chance < 0.001 else f"{equals}{chance:.3f}"


def _repeats(cases: Sequence[Case], check: Check, rules: Rules) -> Iterator[Objection]:
    if not Share(len(check.repeated), len(check.due)).exceeds(rules.max_repeat_rate):
        return
    again = sum(cases[n].new.get(check.metric) == "failed" for n in check.repeated)
    unknown = len(check.repeated) - again
    text = f"{check.metric}: {Share(again, len(check.due))} past failures fail again"
    text += f", and {unknown:,} could not be measured." if unknown else "."
    yield Objection("repeated" if again else "can't tell", text)


def _limit(cases: Sequence[Case], check: Check, rules: Rules) -> Iterator[Objection]:
    if (limit := rules.max_failure_rates.get(check.metric)) is not None:
        skipped = sum(case.new.get(check.metric) in ("cleared", "skipped") for case in cases)
        yield from against_limit(check.metric, check.new, skipped, limit)


def against_limit(name: str, failed: Share, skipped: int, limit: float) -> Iterator[Objection]:
    """`skipped` counts the answers that the metric applies to, and could say nothing about."""
    if failed.exceeds(limit):
        rate = failed.part / failed.whole
        text = f"{name}: {failed} answers fail ({rate:.1%}), and the limit is {limit * 100:g}%."
        yield Objection("over its limit", text)
    elif not failed.whole:
        yield Objection("can't tell", f"{name} measured no answer, so it can't meet its limit.")
    elif skipped > failed.whole:
        measured = Share(failed.whole, failed.whole + skipped)
        yield Objection("can't tell", f"{name} measured {measured} answers, too few for its limit.")


def _errors(cases: Sequence[Case], check: Check, rules: Rules) -> Iterator[Objection]:
    pairs = [(case.old.get(check.metric), case.new.get(check.metric)) for case in cases]
    tried = [pair for pair in pairs if {*pair} - {None, "not_applicable"}]
    broken = Share(sum("error" in pair for pair in tried), len(tried))
    if broken.exceeds(rules.max_missing):
        yield Objection("can't tell", f"{check.metric} gave an error on {broken} turns.")


def _untestable(
    cases: Sequence[Case], check: Check, rules: Rules, fewest: int, *, alone: bool
) -> Iterator[Objection]:
    """What can't be tested must at least not look worse. `alone`: no metric can be tested."""
    if check.metric in rules.max_failure_rates:
        return
    # With only a few sessions, a skip says too little to count as a loss.
    losses = _by_session(cases, [(check.metric, _more_failures)])
    sessions, loss = sum(1 if each > 0 else -1 for each in losses), sum(losses)
    if loss > 0 and (alone or sessions >= _PLAIN_LOSS):
        yield Objection(
            "can't tell",
            f"{check.metric} fails {loss:,} more of the new answers than of the old. Telling that "
            f"from chance takes {fewest} sessions that passed: add some, or set "
            f"--max-failure-rate {check.metric}=SHARE.",
        )


def _collapse(cases: Sequence[Case], check: Check) -> Iterator[Objection]:
    """What the test can't see, for want of sessions or of old answers, and is still plain."""
    name, advice = check.metric, f"or set --max-failure-rate {check.metric}=SHARE."
    losses = _by_session(cases, [(name, _more_failures), (name, _more_skips)])
    lost = Share(sum(losses), sum(case.old.get(name) == "passed" for case in cases))
    if lost.part >= _COLLAPSE and lost.exceeds(1 / 2):
        text = f"{name} no longer passes {lost} turns, in too few sessions for the test."
        yield Objection("can't tell", f"{text} Give each conversation its own session_id, {advice}")
        return
    shares = [_uncompared([case for case in cases if not case.old], check)]
    # A few old answers that it skipped must not stop a metric that has always failed often.
    if (with_skipped := _uncompared(cases, check)).whole > check.old.whole:
        shares.insert(0, with_skipped)
    for failed in shares:
        if failed.part >= _PLAIN_LOSS and failed.exceeds(_HIGH_RATE):
            text = f"fails {failed} new answers that have no measured old one to compare with."
            yield Objection(
                "can't tell", f"{name} {text} Add old answers that it can measure, {advice}"
            )
            return


def _uncompared(cases: Sequence[Case], check: Check) -> Share:
    """The failures among the new answers that neither an old one nor a `must_pass` holds."""
    name = check.metric
    free = (case for case in cases if name not in case.must_pass)
    new = [case.new.get(name) for case in free if case.old.get(name) not in _DECIDED]
    return Share(new.count("failed"), new.count("failed") + new.count("passed"))


def _warnings(cases: Sequence[Case], check: Check, rules: Rules, fewest: int) -> Iterator[str]:
    name, due = check.metric, set(check.due)
    if blind := sum(cases[n].old.get(name) == "passed" for n in due):
        yield (
            f"{name} passes the recorded answer of {blind:,} of its past failures, so it may not "
            "see that fault in a new answer either."
        )
    if due and not any(name in case.must_pass for case in cases):
        yield (
            f"Most of the old answers fail {name}, so being no worse would prove nothing. Each of "
            "those turns has to pass it now, unless it has a --max-failure-rate."
        )
    both = sum(
        case.old.get(name) == case.new.get(name) == "failed" and n not in due
        for n, case in enumerate(cases)
    )
    if both and name not in rules.max_failure_rates:
        yield (
            f"{name} fails both the old and the new answer of {Share(both, len(cases))} turns. "
            f"That is no worse. To forbid it, add {name} to their `must_pass`."
        )
    failed = _uncompared(cases, check)
    if failed.part and not check.findings and name not in rules.max_failure_rates:
        yield f"{name} fails {failed} new answers with no measured old one, and it has no limit."
    if not check.is_checked and not check.findings and (check.old.whole or check.new.whole):
        sessions = Share(len(_passing_sessions(cases, name)), fewest)
        yield f"{name} is not checked: it has {sessions} sessions that a comparison takes."


def _problems(
    cases: Sequence[Case], checks: Sequence[Check], rules: Rules, fewest: int
) -> Iterator[str]:
    unanswered = Share(sum(not case.new for case in cases), len(cases))
    if unanswered.exceeds(rules.max_missing):
        yield f"The runner failed on {unanswered} turns."
        return
    due = {n for check in checks for n in check.due}
    unheld = sum(not case.old and n not in due for n, case in enumerate(cases))
    if not rules.max_failure_rates and Share(unheld, len(cases)).exceeds(rules.max_missing):
        yield (
            f"{Share(unheld, len(cases))} turns have no old answer to compare with, so nothing "
            "checks their new ones. Set --max-failure-rate METRIC=SHARE."
        )
    elif not any(check.is_checked or check.findings for check in checks):
        sessions = len({case.session for case in cases})
        yield (
            f"Nothing was checked. A comparison takes {fewest} sessions whose old answers pass a "
            f"metric, and the set has {sessions:,} session{'s' * (sessions != 1)} in all. Add "
            "some, or set --max-failure-rate METRIC=SHARE."
        )
