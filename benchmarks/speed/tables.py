"""Stored rows as Markdown tables, which also read well in a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Rows = Mapping[str, Any]

# Past either of these, the stand-in judge may have held a contender back.
_JUDGE_BUSY, _JUDGE_LATE_MS = 0.5, 10


def number(value: float) -> str:
    """Three digits that count, or two decimals."""
    if value == 0:
        return "0"
    if value >= 100:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(head: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    lines = [head, *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def targets(rows: Rows) -> str:
    body = [
        [
            "" if place else row["title"],
            target["label"],
            _measured(target),
            _bounds(target),
            "**missed**" if target["verdict"] == "missed" else target["verdict"],
        ]
        for row in rows.values()
        for place, target in enumerate(row["targets"])
    ]
    return table(["Work", "Figure", "Measured", "Target", "Verdict"], body)


def runs(rows: Rows) -> str:
    head = ["Row", "Contender", "Runs", "Messages/s", "CPU µs/message", "p50 ms", "p99 ms"]
    body = []
    for name, row in rows.items():
        for place, (contender, figures) in enumerate(row["summary"].items()):
            samples = row["runs"][contender]
            failed = sum("error" in sample for sample in samples)
            count = f"{len(samples)}" + (f" ({failed} failed)" if failed else "")
            shown = ("rate", "cpu_us", "p50_ms", "p99_ms", "peak_mb")
            cells = [_ranged(figures[key]) if key in figures else "" for key in shown]
            body.append(["" if place else f"`{name}`", contender, count, *cells])
    return table([*head, "Peak MB"], body)


def checks(rows: Rows) -> str:
    """What the runs show about the benchmark itself."""
    samples = [s for row in rows.values() for each in row["runs"].values() for s in each]
    good = [sample for sample in samples if "error" not in sample]
    lines = [
        f"{len(good)} of {len(samples)} runs passed their checks, with "
        f"{sum(s['results'] for s in good):,} results and "
        f"{sum(s.get('duplicates', 0) for s in good):,} duplicates."
    ]
    if judged := [sample for sample in good if "judge_busy" in sample]:
        busy, late = (max(s[key] for s in judged) for key in ("judge_busy", "judge_late_ms"))
        clear = busy < _JUDGE_BUSY and late < _JUDGE_LATE_MS
        lines.append(
            f"At worst the stand-in judge used {busy:.0%} of a core and answered {late:.1f} ms "
            f"late on average, so it {'was not' if clear else '**may have been**'} the bottleneck."
        )
    for key, what in (("result_bytes", "result records"), ("request_bytes", "judge requests")):
        compared = [rows[name] for name in ("trivial", "judge-200ms") if name in rows]
        sizes = [
            # A run of a few messages has not been through all the turns.
            [f[key]["median"] for f in row["summary"].values() if key in f and _long(f)]
            for row in compared
        ]
        if gaps := [max(each) / min(each) - 1 for each in sizes if len(each) > 1]:
            lines.append(f"The contenders' {what} differ in mean size by {max(gaps):.1%} at most.")
    return "\n".join(lines)


def _long(figures: Mapping[str, Any]) -> bool:
    return bool(figures["results"]["median"] >= 1000)


def _ranged(figure: Mapping[str, float], unit: str = "") -> str:
    scale = 100 if unit == "%" else 1
    median, low, high = (number(figure[key] * scale) for key in ("median", "low", "high"))
    return median + _suffix(unit) + ("" if low == high else f" ({low} to {high})")


def _measured(target: Mapping[str, Any]) -> str:
    return _ranged(target, target["unit"]) if "median" in target else ""


def _bounds(target: Mapping[str, Any]) -> str:
    scale = 100 if target["unit"] == "%" else 1
    return ", ".join(
        f"{sign} {target[key] * scale:g}{_suffix(target['unit'])}"
        for sign, key in (("≥", "at_least"), ("≤", "at_most"))
        if target[key] is not None
    )


def _suffix(unit: str) -> str:
    return f" {unit}" if unit.isalpha() else unit
