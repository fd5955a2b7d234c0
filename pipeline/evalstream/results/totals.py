"""Running totals of results, and the table that commands end with."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rich import box
from rich.table import Table
from rich.text import Text

from evalstream.metrics.base import Metric
from evalstream.metrics.selection import audits_of
from evalstream.model.result import Result
from evalstream.model.text import one_line
from evalstream.results.correction import Audits

_MOST_REASONS = 20
_MOST_IDS = 1_000_000
_TOLERABLE_LOSS = 0.1


@dataclass
class MetricTotals:
    passed: int = 0
    failed: int = 0
    total: float = 0.0
    skipped: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def mean(self) -> float | None:
        return self.total / self.scored if self.scored else None


class Totals:
    """Production's scores: of turns or, for a metric that has none, of sessions or tournaments."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        kinds = {m.name: "best_of" if m.scope == "tournament" else m.scope for m in metrics}
        self.results: Counter[str] = Counter()
        self.metrics = {name: MetricTotals() for name in kinds}
        self._auditors = {name: audit.by for name, audit in audits_of(metrics).items()}
        self.audits = {name: Audits() for name in self._auditors}
        self.runner_failures = 0
        self.first_failure: str | None = None
        self._kinds = kinds
        self._seen: set[int] = set()

    def add(self, result: Result) -> None:
        shadow = result.shadow_of is not None and result.kind != "best_of"
        self.results["shadow" if shadow else result.kind] += 1
        if shadow:
            return
        if result.runner is not None and not result.runner.success:
            self.runner_failures += 1
            self.first_failure = self.first_failure or result.runner.detail
        is_repeat = bool(self.audits) and self._is_repeat(result)
        for name, score in result.scores.items():
            if self._kinds.get(name) != result.kind:
                continue
            totals = self.metrics[name]
            if score.value is not None:
                totals.total += score.value
                totals.passed += bool(score.passed)
                totals.failed += not score.passed
                if name in self.audits and not is_repeat:
                    self.audits[name].add(name, score, result.scores[self._auditors[name]])
                continue
            if score.status == "error" and not self.first_failure:
                self.first_failure = f"{name}: {score.details.get('detail', score.reason)}"
            reasons = totals.errors if score.status == "error" else totals.skipped
            reason = score.reason or "other"
            reasons[reason if reason in reasons or len(reasons) < _MOST_REASONS else "other"] += 1

    def _is_repeat(self, result: Result) -> bool:
        """A turn that comes twice is no more evidence for an audit than it was once."""
        is_known = (key := hash(result.id)) in self._seen
        if len(self._seen) < _MOST_IDS:
            self._seen.add(key)
        return is_known

    def nearly_whole(self, unreadable: int) -> bool:
        """Whether something was measured, and few of the turns or of any metric's scores failed."""
        metrics = self.metrics.values()
        losses = [(unreadable + self.runner_failures, unreadable + self.results["turn"])]
        losses += [(each.errors.total(), each.errors.total() + each.scored) for each in metrics]
        measured = any(each.scored for each in metrics)
        return measured and all(lost <= _TOLERABLE_LOSS * due for lost, due in losses)

    @property
    def failures(self) -> int:
        """Runner calls and scores that failed. A score below its threshold is not one."""
        return self.runner_failures + sum(totals.errors.total() for totals in self.metrics.values())

    def counts(self) -> str:
        names = {
            "turn": "turn",
            "session": "session",
            "shadow": "shadow result",
            "best_of": "tournament",
        }
        counts = [(self.results[kind], name) for kind, name in names.items()]
        shown = [f"{n:,} {name}{'s' * (n != 1)}" for n, name in counts if n or name == "turn"]
        return ", ".join(shown)

    def table(self) -> Table:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        table.add_column("metric", no_wrap=True)
        for heading in ("mean", "passed", "failed"):
            table.add_column(heading, justify="right")
        table.add_column("not scored")
        for name, totals in self.metrics.items():
            unscored = [Text(_reason(*pair), "red") for pair in totals.errors.most_common()]
            unscored += [Text(_reason(*pair), "dim") for pair in totals.skipped.most_common()]
            table.add_row(
                Text(one_line(name, 40) + " (audit)" * (name in self._auditors.values())),
                "-" if totals.mean is None else f"{totals.mean:.2f}",
                f"{totals.passed:,}",
                Text(f"{totals.failed:,}", "red" if totals.failed else ""),
                Text(", ").join(unscored),
            )
        return table

    def audit_lines(self) -> Iterator[str]:
        for name, audits in self.audits.items():
            totals, auditor = self.metrics[name], one_line(self._auditors[name], 40)
            if not totals.scored:
                continue
            flagged = f"{one_line(name, 40)}: {totals.failed / totals.scored:.1%} flagged"
            if (corrected := audits.corrected()) is None:
                yield f"{flagged}. Too few audits for a corrected rate: {audits.shortfall()}."
            else:
                interval = f"95% interval {corrected.low:.1%} to {corrected.high:.1%}"
                yield f"{flagged}, and {corrected.rate:.1%} corrected ({interval})."
                shares = {"Precision": corrected.precision, "recall": corrected.recall}
                known = [f"{n} {'unknown' if v is None else f'{v:.0%}'}" for n, v in shares.items()]
                yield f"  {' and '.join(known)}, from {audits.verdicts:,} audits by {auditor}."
            if audits.lost:
                yield f"  Audits that gave no verdict, and widen the interval: {audits.lost:,}."


def _reason(code: str, count: int) -> str:
    return f"{count:,} {one_line(code, 40)}"
