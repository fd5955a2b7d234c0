"""Checking an answer against a record's opening hours, in English.

A wrong day's hours are all in the record, so no look at the terms alone finds them.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from evalstream.metrics.text.terms import Passage, Term

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|mon|tues?|wed|thu(?:rs?)?|fri|sat|sun)\b"
_DAYS_NAMED = re.compile(
    rf"\b(?:(?P<first>{_DAY})(?: ?(?:[-–]|to|through|thru|until) ?(?P<last>{_DAY}))?"
    r"|(?P<weekdays>weekdays?)|(?P<weekend>weekends?)|daily|every ?day|(?:seven|7) days a week)",
    re.IGNORECASE | re.ASCII,
)
_TIME = re.compile(r"(?<![\d:.])(\d\d?)(?::(\d\d?)(?!\d)|(?= ?[ap]\.?m\b))(?::00)?", re.IGNORECASE)
_CLAUSE_END = re.compile(r";|\b(?:with|while|but|whereas)\b")
_ABOUT_HOURS = re.compile(r"\b(?:open|clos|operat|hours)|^\W{0,6}\w{3,9}day", re.IGNORECASE)
_ABOUT_OTHER_HOURS = re.compile(r"(?i)except|happy|brunch|kitchen|review|most|later|earlier")
_MAX_CLAIMS, _LONGEST = 100, 600

Times = frozenset[int]
"""Minutes on the clock of 12. Whether the am or the pm is right is a matter of amounts."""


def is_about_days(key: str) -> bool:
    return _DAYS_NAMED.fullmatch(key) is not None


def days_open(fields: list[tuple[str, str]]) -> int:
    """On how many days a week. An answer may say so, though the record has no such number."""
    return sum(times != frozenset() for times in _hours_by_day(fields).values())


def wrong_hours(claims: list[Passage], fields: list[tuple[str, str]]) -> Iterator[Term]:
    """The times that an answer gives for a day on which the record has others, or is closed."""
    hours = _hours_by_day(fields)
    # What comes later corrects what came before: "9 to 5 daily, and until 8 on Fridays".
    stated: dict[int, tuple[Passage, list[re.Match[str]]]] = {}
    for claim in claims[:_MAX_CLAIMS] if hours else ():
        if _ABOUT_HOURS.search(claim.text) and not _ABOUT_OTHER_HOURS.search(claim.text):
            for days, times in _pairs(claim.text[:_LONGEST]):
                stated |= dict.fromkeys(days, (claim, times))
    # A time that no day has is either missing from the record, or is of something else in it.
    of_any_day = frozenset().union(*filter(None, hours.values()))
    for day, (claim, times) in stated.items():
        if (theirs := hours.get(day)) is not None:
            wrong = {time.start() for time in times if _minutes(time) in of_any_day - theirs}
            yield from (amount for start, _, amount in claim.amounts if start in wrong)


def _hours_by_day(fields: list[tuple[str, str]]) -> dict[int, Times | None]:
    """None is for a day whose hours are unclear."""
    hours: dict[int, Times | None] = {}
    for key, value in fields:
        times = frozenset(map(_minutes, _TIME.finditer(value)))
        is_clear = len(times) > 1 or value.lower() == "closed"
        for day in _days_in(_DAYS_NAMED.finditer(key)):
            # Two places' hours for one day decide nothing.
            hours[day] = times if is_clear and hours.get(day, times) == times else None
    return hours if any(hours.values()) else {}


def _pairs(text: str) -> Iterator[tuple[set[int], list[re.Match[str]]]]:
    """Days with their times, whichever comes first. A clause with an odd part out gives none.

    Nor does one that says "closed", since some of its days have no times.
    """
    start = 0
    for end in (*(found.start() for found in _CLAUSE_END.finditer(text)), len(text)):
        found = [*_DAYS_NAMED.finditer(text, start, end), *_TIME.finditer(text, start, end)]
        found.sort(key=re.Match.start)
        runs = [list(run) for _, run in groupby(found, lambda each: each.re)]
        is_clear = len(runs) % 2 == 0 and "closed" not in text[start:end].lower()
        for one, other in zip(runs[::2], runs[1::2], strict=True) if is_clear else ():
            days, times = (other, one) if one[0].re is _TIME else (one, other)
            if len(times) <= 2:  # With more, two statements have run together.
                yield _days_in(iter(days)), times
        start = end


def _days_in(named: Iterator[re.Match[str]]) -> set[int]:
    days: set[int] = set()
    for each in named:
        if each["first"]:
            first, last = (
                _DAYS.index(day[:3].lower())
                for day in (each["first"], each["last"] or each["first"])
            )
            days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
        else:
            days.update(range(5) if each["weekdays"] else (5, 6) if each["weekend"] else range(7))
    return days


def _minutes(time: re.Match[str]) -> int:
    return int(time[1]) % 12 * 60 + int(time[2] or 0)
