"""What an answer works out from a record: a total, a difference, a share or a wait."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, permutations

from evalstream.metrics.text.amounts import HOUR, MINUTE, Amount, Found, Reading, amounts
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Unit

_MAX_WANTED, _MAX_NUMBERS, _MAX_READ = 8, 25, 5000
_CLOCK = re.compile(r"(?<![\d:])(\d\d?):(\d\d)")
_THREE_FIGURES = 200
"""Such a number is this many times its slack. A shorter one often comes out by chance."""


def worked_out(claims: list[Passage], record: Terms, lacking: Iterable[Term]) -> Iterator[Amount]:
    """Those of the `lacking` amounts that are one step of arithmetic from two others.

    The answer must give those two itself, unless the result is too exact to be chance.
    """
    wanted = {term for term in lacking if isinstance(term, Amount) and term.written}
    if not 0 < len(wanted) <= _MAX_WANTED:
        return
    stated = _numbers(each for claim in claims for each in claim.amounts if each[2] not in wanted)
    text = record.text[:_MAX_READ]
    given = [each.value for each in _numbers(amounts(text, record.vocabulary, ()))]
    for amount in wanted:
        value, unit, slack = amount.readings[0]
        if value >= _THREE_FIGURES * slack > 0:
            values = [*given, *(each.value for each in stated)]
        elif unit and unit.measure == "share":
            values = [each.value for each in stated]
        else:
            values = [each.value for each in stated if each.unit in (unit, None)]
        if any(abs(result - value) <= slack for result in _results(values)) or (
            unit in (HOUR, MINUTE) and value in _intervals(text, unit)
        ):
            yield amount


def _numbers(found: Iterable[Found]) -> list[Reading]:
    """Dates, times of day and numbers in words have no `written` form, and are left out."""
    readings = (amount.readings[0] for _, _, amount in found if amount.written)
    return list(islice(dict.fromkeys(readings), _MAX_NUMBERS))


def _results(values: list[float]) -> Iterator[float]:
    for one, other in permutations(set(values) - {0}, 2):
        yield from (one + other, one - other, one * other, 100 * one / other)


def _intervals(text: str, unit: Unit) -> set[int]:
    """The hours, or the minutes, between two times of day."""
    times = {60 * int(hour) + int(minute) for hour, minute in _CLOCK.findall(text)[:_MAX_NUMBERS]}
    spans = {abs(one - other) for one, other in permutations(times, 2)}
    return {span // 60 for span in spans} if unit == HOUR else spans | {span % 60 for span in spans}
