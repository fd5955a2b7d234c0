"""What an answer works out from a record: a total, a difference, a share or a wait.

Among many numbers, some two give almost any result. So each rule here tries only a few.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations, islice, pairwise

from evalstream.metrics.text.amounts import HOUR, MINUTE, Amount, Reading, amounts
from evalstream.metrics.text.terms import Passage, Term, Terms

_MAX_WANTED, _MAX_NUMBERS, _MAX_STATED, _MAX_READ = 8, 25, 200, 5000
_NEAREST, _FEW_TIMES = 3, 4
_CHANCE = 0.01
"""How often a wrong amount may pass as the result of numbers that the answer doesn't give."""
_ROUNDED_MINUTES = 15
_CLOCK = re.compile(r"(?<![\d:+])(\d\d?):(\d\d)")


def worked_out(claims: list[Passage], record: Terms, lacking: Iterable[Term]) -> Iterator[Amount]:
    """Those of the `lacking` amounts that are one step of arithmetic from two others.

    The answer must give those two close by, unless the result is too exact to be chance.
    """
    # Dates, times of day and numbers in words have no `written` form, and are left out.
    wanted = {term for term in lacking if isinstance(term, Amount) and term.written}
    if not 0 < len(wanted) <= _MAX_WANTED:
        return
    written = (amount for claim in claims for *_, amount in claim.amounts if amount.written)
    stated = list(islice(written, _MAX_STATED))
    text = record.text[:_MAX_READ]
    given = _values(
        [each.readings[0] for *_, each in amounts(text, record.vocabulary, ()) if each.written],
        _MAX_NUMBERS,
    )
    waits = _waits(text, "\n".join(claim.text for claim in claims)[:_MAX_READ])
    for amount in wanted.intersection(stated):
        result, place = amount.readings[0], stated.index(amount)
        by_distance = sorted(enumerate(stated), key=lambda entry: abs(entry[0] - place))
        near = [each.readings[0] for _, each in by_distance if each not in wanted]
        if (
            _is_shown(result, near)
            or _is_beyond_chance(result, given | _values(near, _NEAREST))
            or any(_is_wait(result, minutes, stated) for minutes in waits)
        ):
            yield amount


def _values(readings: list[Reading], most: int) -> set[float]:
    return set(islice(dict.fromkeys(each.value for each in readings if each.value), most))


def _results(result: Reading, addends: set[float], factors: set[float]) -> set[float]:
    """What two numbers may come to: a quotient if the result is a share, and else a product."""
    found = {each for a, b in combinations(addends, 2) for each in (a + b, abs(a - b))}
    is_share = result.unit and result.unit.measure == "share"
    for a, b in combinations(factors, 2):
        found.update((100 * a / b, 100 * b / a) if is_share else (a * b,))
    return found


def _is_shown(result: Reading, near: list[Reading]) -> bool:
    """Whether it follows from the first few of the answer's numbers, which come nearest first."""
    alike = [each for unit in (result.unit, None) for each in near if each.unit == unit]
    results = _results(result, _values(alike, _NEAREST), _values(near, _NEAREST))
    return any(abs(each - result.value) <= result.slack for each in results)


def _is_beyond_chance(result: Reading, values: set[float]) -> bool:
    """Whether it is a result, and few other amounts of about its size would be one."""
    misses = [abs(each - result.value) for each in _results(result, values, values)]
    covered = 2 * result.slack * sum(miss <= result.value / 2 for miss in misses)
    return any(miss <= result.slack for miss in misses) and covered < _CHANCE * result.value


def _waits(record: str, answer: str) -> set[int]:
    """The minutes between two of a record's times. Of many, only those that the answer gives."""
    times = set(_times(record))
    if len(times) <= _FEW_TIMES:
        return {abs(one - other) for one, other in combinations(times, 2)}
    # The answer may use the clock of 12.
    said = [each for time in _times(answer) for each in (time, time + 12 * 60) if each in times]
    return {abs(one - other) for one, other in pairwise(said)}


def _times(text: str) -> list[int]:
    return [60 * int(hour) + int(minute) for hour, minute in _CLOCK.findall(text)]


def _is_wait(result: Reading, minutes: int, stated: list[Amount]) -> bool:
    """Whether it gives a wait in minutes or in round hours, or is a part of "3 hours 25 min"."""
    parts = {(minutes // 60, HOUR), (minutes % 60, MINUTE)}
    if result[:2] in parts and parts <= {each.readings[0][:2] for each in stated}:
        return True
    if result.unit == HOUR:
        return abs(60 * result.value - minutes) <= _ROUNDED_MINUTES
    return result[:2] == (minutes, MINUTE)
