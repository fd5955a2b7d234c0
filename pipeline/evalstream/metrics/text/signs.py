"""Minus signs. An amount has none of its own, since "fell 3%" and "-3%" say the same."""

import re
from collections.abc import Iterator

from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.words import word_set

MINUS = re.compile(r"[-−](?<![A-Za-z0-9)%,.-].)(?<!\d .)")
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
_NEGATIVE = re.compile(rf"-(?<!\d-)[$€£]?({_DIGITS.pattern})")
_MAX_AMOUNTS, _MAX_PLACES, _REACH = 20, 12, 40
# These say "less than nothing", though a vocabulary may have them as filler.
_DOWNWARD = word_set(
    """minus below under down less off out menos bajo abaixo unter weniger moins sous dessous meno
    sotto минус ниже меньше تحت नीचे कम"""
)


def wrong_signs(claims: list[Passage], context: Terms) -> Iterator[Term]:
    """Each amount that the context gives for the same thing, but only with the other sign."""
    stated = [(claim.text, found) for claim in claims for found in claim.amounts][:_MAX_AMOUNTS]
    if not stated:
        return
    # Few texts have a negative number, and looking for them is quick.
    texts = "\n".join({context.text, *(text for text, _ in stated)})
    negatives = set(_NEGATIVE.findall(texts.replace("−", "-")))
    for text, (start, end, amount) in stated if negatives else ():
        digits = _DIGITS.search(text, start, end)
        if not digits or digits[0] not in negatives:
            continue
        negative, subject = _sign_and_subject(text, digits, context)
        theirs = {
            _sign_and_subject(context.text, at, context) for at in _places(digits[0], context)
        }
        if subject and (not negative, subject) in theirs and all(s != negative for s, _ in theirs):
            yield amount


def _places(digits: str, context: Terms) -> Iterator[re.Match[str]]:
    text, start = context.text, -1
    for _ in range(_MAX_PLACES):
        if (start := text.find(digits, start + 1)) < 0:
            return
        found = _DIGITS.match(text, start, start + len(digits) + 2)
        if found and found[0] == digits and not text[start - 1 : start].isdigit():
            yield found


def _sign_and_subject(text: str, digits: re.Match[str], context: Terms) -> tuple[bool, str]:
    """Whether a number is negative, and the stem of the last word of content before it.

    It has no such stem if the words around it may stand for a sign, as in "3% lower".
    """
    vocabulary, start = context.vocabulary, digits.start()
    negative = any(MINUS.match(text, place) for place in _sign_places(text, start))
    before = vocabulary.words(text[max(0, start - _REACH) : start].rpartition("\n")[2])
    rest = re.split(r"[\n.,;]", text[digits.end() : digits.end() + _REACH])[0]
    after = [word for word in vocabulary.words(rest)[:3] if word not in vocabulary.units]
    content = [word for word in before if word not in vocabulary.filler]
    unsure = not negative and (
        not _DOWNWARD.isdisjoint(before[-3:] + after)
        or any(word not in vocabulary.filler and word not in ("degrees", "c") for word in after)
    )
    return negative, "" if unsure or not content else vocabulary.stems[content[-1]]


def _sign_places(text: str, start: int) -> list[int]:
    """Just before the digits, or before their currency's sign."""
    places = [start - 1, start - 2] if text[start - 1 : start] in ("$", "€", "£") else [start - 1]
    return [place for place in places if place >= 0]
