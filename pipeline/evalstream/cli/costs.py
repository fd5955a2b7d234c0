"""What the judges used for each metric, as the lines that a command ends with."""

from collections.abc import Iterable

from evalstream.llm.judge import Judge
from evalstream.model.text import one_line


def cost_lines(judges: Iterable[Judge], title: str) -> list[str]:
    """No lines, if no judge was asked."""
    lines, costs, unpriced = [], [], False
    for judge in judges:
        for metric, usage in judge.stats.usage.items():
            line = (
                f"{usage.requests:,} request{'s' * (usage.requests != 1)}, "
                f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens"
            )
            if price := judge.config.price:
                costs.append(usage.cost(price))
                line = f"{_money(costs[-1])} for {line}"
            unpriced = unpriced or not price
            lines.append(f"  {one_line(metric, 60)}: {line}")
    if not lines:
        return []
    total = "set the judge's `price` to see it in money" if unpriced else _money(sum(costs))
    return [f"{title}: {total}.", *lines]


def _money(amount: float) -> str:
    return (
        f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}" if amount >= 0.001 else f"{amount:.6f}"
    )
