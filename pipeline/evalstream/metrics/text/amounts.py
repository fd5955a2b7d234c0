"""Reading and comparing amounts, such as "$3.2 million", "1.200,50 €", "3万5千" and "5 pm"."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from evalstream.metrics.text.vocabulary import Unit, Vocabulary, one_of
from evalstream.metrics.text.words import lower_in_place, words

_DIGIT = "[0-9\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\uff10-\uff19]"
_SIGNS = "$€£¥₹₽₩＄￥"
# A pattern that is one character class lets the engine skip ahead, which is much faster.
_START = re.compile(f"{_DIGIT[:-1]}{_SIGNS}]")
_INSIDE_A_NUMBER = re.compile(rf"(?:[\w{_SIGNS}]|[\d{_SIGNS}].)\Z")
_SPACES = " \u00a0\u202f\u2009"
_LETTER = "[^\\W\\d_]|[\u0900-\u0963]"
_ARABIC_CASE = "(?:\u064b\u0627?)?"
"""The ending that a counted noun may have."""
# Letters that are a scale only in some uses: "12m" may be metres, and "12b" a seat.
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9}
_EXACT_FROM = 10**15
"""A number this large is an identifier, and a float would lose its last digits."""
_MAX_AMOUNTS = 20_000
"""How many are read of one text. An amount takes far longer to read than a word."""
_MAX_PLACES = 20
"""How many places a quick look tries. A short number stands inside many longer ones."""
_ROUNDING = 0.05
"""The share by which rounding may change an amount: 1.4 million is not "1 million"."""

HOUR, MINUTE = Unit("time", 3600), Unit("time", 60)
AM, PM = Unit("am", 1), Unit("pm", 1)
_PAST = {AM: Unit("past am", 1), PM: Unit("past pm", 1)}
"""The hour of a time that has minutes too, so that "5:45 pm" doesn't support "5 pm"."""
_OF_THE_DAY = Unit("hour of the day", 1)
"""The hour, out of 24, of what can only be a time of day. "5:30 pm" is not "17 hours"."""
MONTH_OF_YEAR, DAY_OF_MONTH = Unit("month of the year", 1), Unit("day of the month", 1)


class Reading(NamedTuple):
    value: float
    unit: Unit | None = None
    slack: float = 0
    """How far from `value` the number may have been before it was rounded."""


class Amount(NamedTuple):
    """A number with its scale and unit. It has several readings if it can be taken several ways."""

    readings: tuple[Reading, ...]
    loose: bool = False
    """It is words that seldom state a fact, as in "two reasons" and "a million thanks"."""
    written: str = ""
    """In lower case. Empty for one that takes its meaning from the text around it."""


Found = tuple[int, int, Amount]


def amounts(text: str, vocabulary: Vocabulary, said: Iterable[str]) -> list[Found]:
    """Each amount in a text, after where it starts and ends. `said` are the text's words."""
    grammar = _grammar(vocabulary)
    spelled = grammar.number_words_in(text, said)
    digit = _START.search(text)
    if not digit and not spelled:
        return []
    lower = lower_in_place(text)
    starts = sorted((start for word in spelled for start in _places(word, lower)), reverse=True)
    found: list[Found] = []
    place = 0
    while (digit or starts) and len(found) < _MAX_AMOUNTS:
        if digit and not (starts and starts[-1] < digit.start()):
            start = digit.start()
        elif (start := starts.pop()) < place:
            continue
        place = start + 1
        if match := grammar.expression.match(lower, start):
            place = match.end()
            for offset, end, amount in _read(grammar, match[0], match["range_scale"]):
                found.append((start + offset, start + end, amount))
        if digit and digit.start() < place:
            digit = _START.search(lower, place)
    return found


def is_written_in(text: str, amount: Amount, vocabulary: Vocabulary) -> bool:
    """A quick look for an amount in the very same spelling, which is how most are repeated."""
    written, expression = amount.written, _grammar(vocabulary).expression
    for start in islice(_places(written, text), _MAX_PLACES) if written else ():
        if not _INSIDE_A_NUMBER.search(text[max(0, start - 2) : start]):
            match = expression.match(text[start : start + len(written) + 40].lower())
            if match and match[0] == written and not match["range_scale"]:
                return True
    return False


def _places(word: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        yield start


class _Grammar:
    """The patterns of one language's amounts. Every repeat has a bound, and so has a match."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.numbers = vocabulary.ones | vocabulary.tens | vocabulary.halves
        spelled = sorted({*self.numbers, *vocabulary.scales})
        self._spelled = spelled
        self._spellings: dict[str, list[str]] = {}
        for number in spelled:
            self._spellings.setdefault(words(number)[0], []).append(number)
        self._first_words = frozenset(self._spellings)
        gap = f"[{_SPACES}-]?"
        begins = "" if vocabulary.unspaced else "(?<![^\\W\\d_])(?<![\u0900-\u0963])"
        ends = "(?![a-z])" if vocabulary.unspaced else f"(?!{_LETTER})"
        joiner = f"(?:{gap}{one_of(vocabulary.joiners)})?{gap}"
        digits, scale = _digits(vocabulary.decimal_mark), one_of(vocabulary.scales)
        tens = one_of(vocabulary.tens)
        ones = one_of(word for word, value in vocabulary.ones.items() if 0 < value < 10)
        pair = f"{ones}{joiner}{tens}" if vocabulary.ones_first else f"{tens}{joiner}{ones}"
        word = f"(?:{pair}|{one_of(self.numbers)})"
        # Digits go on after a scale in "3万5000" and "2 lakh 50 thousand", not in "2 million 2019".
        rest = (
            f"(?:(?:{joiner}(?={tens})|{gap}){word}|{digits}|{gap}{digits}(?={gap}{scale}{ends}))"
        )
        if vocabulary.unspaced:
            rest = f"(?:零?{word}|{digits}| {digits}(?={scale}))"
        scaled = f"(?:{gap}{scale}{rest}?){{1,6}}{ends}"
        unit = one_of(vocabulary.units)
        to = f"(?: ?[-–~〜～] ?| ?{one_of(vocabulary.ranges)} ?)[{_SIGNS}]?"
        d = _DIGIT
        self.expression = re.compile(
            f"(?:(?P<iso>{d}{{4}}[-/]{d}{d}?[-/]{d}{d}?)(?!{d})"
            f"|(?P<date>{d}{d}?[./]{d}{d}?[./]{d}{{4}})(?!{d})"
            f"|(?P<clock>[012]?{d}(?::[0-5]?{d}){{1,2}})(?!{d})"
            f"(?:[{_SPACES}]?(?P<half>[ap])\\.? ?m(?![a-z]))?"
            f"|(?:(?P<sign>[{_SIGNS}])[{_SPACES}]?)?"
            f"(?P<number>{digits}(?:{scaled})?"
            f"|{begins}(?:{word}(?:{scaled}|{ends})|(?={scale}){scaled}))"
            f"(?:[{_SPACES}]?(?P<short>[kmb])(?![^\\W_])(?!/))?"
            f"(?:{joiner}(?P<unit>{unit}){_ARABIC_CASE}{ends})?)"
            f"(?=(?:{to}{digits}{gap}(?P<range_scale>{scale}){ends})?)"
        )
        self.piece = re.compile(f"({digits})|{one_of(spelled)}")

    def number_words_in(self, text: str, said: Iterable[str]) -> list[str]:
        """The words with which a number in a text may begin."""
        if self.vocabulary.joins_numbers:
            lower = text.lower()
            return [word for word in self._spelled if word in lower]
        return [
            form for word in self._first_words.intersection(said) for form in self._spellings[word]
        ]


_grammar = cache(_Grammar)


def _digits(decimal_mark: str) -> str:
    """A number in digits. Only a single mark before three digits depends on the language."""
    d = _DIGIT
    # After a comma with no space, as in a row of CSV, the next comma only separates too.
    lead = f"(?<![^\\W\u3040-\ud7af],)(?![0\u0660\u0966]){d}{{1,3}}"
    fraction = f"{d}{{1,20}}"
    comma = "|".join(f"(?:{mark}{d}{{3}}){{1,8}}" for mark in (",", "[٬'’]", f"[{_SPACES}]"))
    shapes = [
        rf"{lead}(?:\.{d}{{3}}){{1,8}},{fraction}",
        rf"{lead}(?:\.{d}{{3}}){{2,8}}",
        rf"{lead}(?:,{d}{d}){{1,8}},{d}{{3}}(?:\.{fraction})?",  # In India: 12,34,567.
        rf"{lead}(?:{comma})(?:[.٫{',' if decimal_mark != '.' else ''}]{fraction})?",
    ]
    # In "3.11.4" and "1,2,3" the marks only separate.
    for mark in (r"\.", "[٫．]", *([","] if decimal_mark != "." else [])):
        shapes.append(f"(?<!{d}{mark}){d}{{1,20}}{mark}{fraction}(?!{mark}{d})")
    return f"(?:(?:{'|'.join(shapes)})(?!{d})|{d}{{1,40}})"


@lru_cache(maxsize=4096)
def _read(grammar: _Grammar, written: str, range_scale: str | None) -> tuple[Found, ...]:
    """The amounts in one match of the grammar: a date or a time has several."""
    match = grammar.expression.match(written)
    if match is None:
        return ()
    if match["number"]:
        return ((0, len(written), _amount(grammar, match, range_scale)),)
    parts = [(part.span(), int(part[0])) for part in re.finditer(r"\d+", written)]
    if match["clock"]:
        (_, hour), (span, minute) = parts[:2]
        minutes = [(*span, Amount((Reading(minute, MINUTE),)))] if minute else []
        return ((0, len(written), Amount(_hour(hour, match["half"], minute))), *minutes)
    # Whether the day or the month comes first differs by country, so either may be either.
    either = (DAY_OF_MONTH, MONTH_OF_YEAR)
    units = (
        [(None,), (MONTH_OF_YEAR,), (DAY_OF_MONTH,)] if match["iso"] else [either, either, (None,)]
    )
    return tuple(
        (*span, Amount(tuple(Reading(value, unit) for unit in choices)))
        for (span, value), choices in zip(parts, units, strict=True)
    )


def _hour(hour: int, half: str | None, minute: int = 0) -> tuple[Reading, ...]:
    """An hour on the clock of 24 and on that of 12."""
    if half:
        hour = hour % 12 + 12 * (half == "p")
    elif 0 < hour <= 12:
        return (Reading(hour),)
    unit = PM if 12 <= hour < 24 else AM
    unit = _PAST[unit] if minute else unit
    # "17:30" may also be a length of time. By its hour alone, "5 pm" would agree with "17:30".
    first = HOUR if not half else _OF_THE_DAY if minute else unit
    return Reading(hour, first), Reading(hour % 12 or 12, unit)


def _amount(grammar: _Grammar, match: re.Match[str], range_scale: str | None) -> Amount:
    vocabulary = grammar.vocabulary
    pieces = list(grammar.piece.finditer(match["number"]))
    value, step = _value(grammar, pieces)
    unit = vocabulary.units.get(match["sign"] or match["unit"])
    if unit in (AM, PM) and value in range(1, 13):
        return Amount(_hour(int(value), "a" if unit == AM else "p"))
    choices: list[tuple[int, Unit | None]] = [(1, unit)]
    if short := match["short"]:
        choices = [(_SHORT_SCALES[short], unit)]
        if unit is None:
            choices.append((1, vocabulary.units.get(short, Unit(short, 1))))
    elif range_scale and len(pieces) == 1:
        choices.insert(0, (vocabulary.scales[range_scale], unit))  # The 12 of "12 to 15 million".
    if match["unit"] in vocabulary.clock_hours and value in range(24):
        choices.append((1, _OF_THE_DAY))
        if value > 12:
            choices.append((1, PM))  # "17h" is also "5 pm".
    readings = tuple(
        Reading(value * scale, unit, min(0.499 * step, _ROUNDING * value) * scale)
        if value < _EXACT_FROM
        else Reading(value * scale, unit)
        for scale, unit in choices
    )
    in_words = not any(piece[1] for piece in pieces)
    only_scales = all(piece[0] in vocabulary.scales for piece in pieces)
    loose = in_words and (only_scales or value <= (1 if unit else 10))
    return Amount(readings, loose, "" if range_scale or in_words else match[0])


def _value(grammar: _Grammar, pieces: list[re.Match[str]]) -> tuple[float, float]:
    """What numbers and scales in a row come to, and what 1 in the last written place is worth."""
    # Each part is a value and its scale. A scale multiplies the smaller parts before it.
    parts: list[tuple[float, int]] = []
    step = 1.0
    for piece in pieces:
        if piece[1]:
            number, step = _number(piece[1], grammar.vocabulary.decimal_mark)
            parts.append((number, 1))
        elif (scale := grammar.vocabulary.scales.get(piece[0])) is None:
            parts.append((grammar.numbers[piece[0]], 1))
            step = 1
        else:
            smaller = []
            while parts and parts[-1][1] < scale:
                smaller.append(parts.pop()[0])
            parts.append((sum(smaller or [1]) * scale, scale))
            # "三十" and "two hundred" are exact. From thousands on, the last place is rounded.
            step *= scale if scale >= 1000 else 1
    return sum(value for value, _ in parts), step


def _number(written: str, decimal_mark: str) -> tuple[float, float]:
    """The value of a number in digits, and of 1 in its last place."""
    runs, marks = re.findall(r"\d+", written), re.findall(r"\D", written)
    digits = int("".join(runs))
    if not marks or marks[-1] not in ".,٫．" or marks.count(marks[-1]) > 1:
        return digits, 1
    could_group = len(marks) == 1 and len(runs[1]) == 3 and len(runs[0]) <= 3 and int(runs[0])
    if could_group and marks[0] in ".," and marks[0] != decimal_mark:
        return digits, 1
    return digits / 10 ** len(runs[-1]), 10 ** -len(runs[-1])


class Amounts:
    """The amounts that a text gives, kept so that one is quickly looked up."""

    def __init__(self, given: Iterable[Amount], months: list[int]) -> None:
        """`months` are those that the text names, which a date in digits may stand for."""
        self._written: list[float] = []
        self._by_measure: dict[str | None, list[float]] = defaultdict(list)
        self._scales: set[float] = set()
        self._by_measure[MONTH_OF_YEAR.measure] += months
        for amount in given:
            for value, unit, _ in amount.readings:
                self._written.append(value)
                if unit:
                    self._by_measure[unit.measure].append(value * unit.size)
                else:
                    self._by_measure[None].append(value)
                if amount.loose and value in (10**6, 10**9):
                    self._scales.add(value)  # A table's figures may be "in millions".
        for values in (self._written, *self._by_measure.values()):
            values.sort()

    def has(self, amount: Amount) -> bool:
        """Whether the text gives the amount, in any unit of its measure, or gives it with none."""
        bare = self._by_measure.get(None, [])
        for value, unit, slack in amount.readings:
            if _near(bare if unit else self._written, value, slack):
                return True
            if unit and self.has_in(unit, value, slack):
                return True
            # A bare 0.15 is 15%, or 15 cents.
            if unit and unit.size == 0.01 and _near(bare, value / 100, slack / 100):
                return True
            for scale in self._scales:
                if _near(self._written, value / scale, slack / scale):
                    return True
        return False

    def has_in(self, unit: Unit, value: float, slack: float = 0) -> bool:
        return _near(self._by_measure.get(unit.measure, []), value * unit.size, slack * unit.size)


def _near(ordered: list[float], value: float, slack: float) -> bool:
    place = bisect_left(ordered, value - slack)
    return place < len(ordered) and ordered[place] <= value + slack
