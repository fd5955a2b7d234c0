"""What there is to choose from in a store: its metrics, assistants and attributes."""

from collections import defaultdict

from evalstream.results import views
from evalstream.results.snapshot import Snapshot
from evalstream.results.views import MOST_ASSISTANTS, MOST_METRICS, MOST_VALUES

_MOST_ATTRIBUTES = 100


def catalog(store: Snapshot) -> views.Catalog:
    results, first, last = store.row("SELECT count(*), min(time), max(time) FROM results")
    counted = store.rows(
        """SELECT name, count(*), approx_count_distinct(value), min(value) != max(value)
        FROM attributes GROUP BY name ORDER BY 2 DESC, name LIMIT $most""",
        most=_MOST_ATTRIBUTES,
    )
    few = [
        name for name, count, distinct, _ in counted if distinct <= max(12, min(2000, count / 3))
    ]
    values: dict[str, list[str]] = defaultdict(list)
    for name, value in store.rows(
        """SELECT name, value FROM attributes WHERE name IN $names::TEXT[] GROUP BY name, value
        QUALIFY row_number() OVER (PARTITION BY name ORDER BY count(*) DESC, value) <= $most
        ORDER BY count(*) DESC, value""",
        names=few,
        most=MOST_VALUES,
    ):
        values[name].append(value)
    assistants = [views.Assistant(*side, store.results[n]) for n, side in store.sides.items()]
    return views.Catalog(
        results,
        first,
        last,
        list(store.metrics.values())[: 5 * MOST_METRICS],
        sorted(assistants, key=lambda each: -each.results)[: 10 * MOST_ASSISTANTS],
        [
            views.Attribute(name, values[name], varies and name in few)
            for name, *_, varies in counted
        ],
    )
