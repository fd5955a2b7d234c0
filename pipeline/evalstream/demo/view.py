"""What the demo shows: a line for each result as it arrives, then a summary."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from evalstream.metrics.base import Metric
from evalstream.model.result import Result
from evalstream.model.text import one_line
from evalstream.results.totals import Totals

_LINES_PER_SECOND = 25


class View:
    def __init__(self, metrics: Sequence[Metric], console: Console) -> None:
        self.totals = Totals(metrics)
        self._console = console
        self._second, self._lines = 0, 0
        self._pairs = _Pairs()

    def add(self, result: Result) -> None:
        self.totals.add(result)
        self._pairs.add(result)
        if result.shadow_of is not None:
            return
        # Faster than this, nobody could read them.
        if (second := int(time.monotonic())) != self._second:
            self._second, self._lines = second, 0
        self._lines += 1
        if self._lines <= _LINES_PER_SECOND:
            self._console.print(_line(result), no_wrap=True, overflow="ellipsis")

    def summary(self) -> Iterator[RenderableType]:
        yield self.totals.table()
        if lines := list(self.totals.audit_lines()):
            yield Text("\n".join(lines) + "\n")
        yield from self._pairs.tables()


def _line(result: Result) -> Text:
    if result.session is not None:
        why = result.session.closed_by.replace("_", " ")
        said = f"session {result.session_id} closed ({why}): {result.session.turns} turns"
        return Text(f"{'':6}{one_line(said)}", "cyan")
    failed = [name for name, score in result.scores.items() if score.passed is False]
    errors = [name for name, score in result.scores.items() if score.status == "error"]
    if result.runner is not None and not result.runner.success:
        errors = [result.runner.name]
    measured = any(score.passed for score in result.scores.values())
    mark = (
        ("ERROR ", "yellow")
        if errors
        else ("FAIL  ", "bold red")
        if failed
        else ("ok    ", "green")
        if measured
        else ("-     ", "dim")
    )
    line = Text.assemble(mark, (f"{one_line(result.qa_id or '', 24)}  ", "dim"))
    if errors or failed:
        line.append(one_line(", ".join(errors + failed), 60) + "  ", mark[1])
    elif result.runner is not None:
        line.append(f"answered by {one_line(result.runner.name, 30)}  ", "magenta")
    return line.append(one_line(result.assistant or "", 300))


class _Pairs:
    """Each shadow's turns beside production's, which come first."""

    def __init__(self) -> None:
        self._production: dict[tuple[str | None, ...], dict[str, bool | None]] = {}
        self._counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, result: Result) -> None:
        if result.kind != "turn":
            return
        key = result.shadow_of or result.assistant_id, result.session_id, result.qa_id
        if result.shadow_of is None:
            self._production[key] = {name: score.passed for name, score in result.scores.items()}
            if len(self._production) > 10_000:
                del self._production[next(iter(self._production))]
            return
        for name, old in self._production.get(key, {}).items():
            if old is not None and (new := result.scores[name].passed) is not None:
                counts = self._counts[result.assistant_id or ""][name]
                counts.update(pairs=1, production=not old, shadow=not new)

    def tables(self) -> Iterator[RenderableType]:
        for shadow, by_metric in self._counts.items():
            name = one_line(shadow, 30)
            yield Text(f"The shadow runner '{name}' answered the same questions:")
            table = Table("metric", box=box.SIMPLE_HEAD, pad_edge=False)
            for heading in ("pairs", "production failed", f"{name} failed"):
                table.add_column(Text(heading), justify="right")
            for metric, counts in by_metric.items():
                cells = (f"{counts[column]:,}" for column in ("pairs", "production", "shadow"))
                table.add_row(Text(one_line(metric, 40)), *cells)
            yield table
