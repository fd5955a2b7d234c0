"""Checking that an answer gives each of a list's objects its own values.

Another object's price is in the record too, so no look at the terms alone finds it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from evalstream.metrics.text.amounts import Amount
from evalstream.metrics.text.conflicts import LONGEST_SENTENCE
from evalstream.metrics.text.records import Item
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary, one_of
from evalstream.metrics.text.words import word_set

_MAX_ITEMS, _MAX_FIELDS, _MAX_CLAIMS, _MAX_CLAUSES = 30, 30, 12, 12
_LONGEST_VALUE, _LONGEST_NAME = 200, 4
_NOT_PLAIN = word_set(
    "than compared versus vs unlike other others instead except everything if will can could would"
)
"""With one of these, a sentence is also about another item, or about what may come to be."""


def subjects(
    claims: list[Passage], items: list[Item], record: Terms
) -> Iterator[tuple[Passage, Item]]:
    """Each clause that opens with the name of one of a list's items and has no other, with it.

    A name that comes later is seldom the subject: "Upgrade from Basic to get 10 seats".
    """
    return islice(_subjects(claims, items, record), _MAX_CLAUSES)


def _subjects(
    claims: list[Passage], items: list[Item], record: Terms
) -> Iterator[tuple[Passage, Item]]:
    vocabulary = record.vocabulary
    sizes = Counter(item.siblings for item in items)
    listed = [item for item in items if sizes[item.siblings] > 1]
    if len(listed) > _MAX_ITEMS:
        return
    named = [(item, _name(item, vocabulary)) for item in listed]
    uses = Counter(word for _, name in named for word in name)
    for claim in claims[:_MAX_CLAIMS] if named else ():
        if uses.keys().isdisjoint(claim.words) or not _NOT_PLAIN.isdisjoint(claim.words):
            continue
        for text in _clause_end(vocabulary).split(claim.text[:LONGEST_SENTENCE]):
            said = vocabulary.words(text)
            telling = {word for word in said if uses[word] == 1}
            meant = [(item, name) for item, name in named if not telling.isdisjoint(name)]
            if len(meant) != 1:
                continue
            item, name = meant[0]
            opening = said[1:2] if said[0] in vocabulary.function_words else said[:1]
            if name.intersection(opening) and 2 * len(name.intersection(said)) >= len(name):
                clause = Passage(text, record)
                clause.terms &= claim.terms
                yield clause, item


@cache
def _clause_end(vocabulary: Vocabulary) -> re.Pattern[str]:
    """The "and" of "2 beds and a balcony" ends none."""
    return re.compile(rf"[,;] | {one_of(vocabulary.conjunctions)} (?!an? |\d)")


def _name(item: Item, vocabulary: Vocabulary) -> set[str]:
    """The words of an item's first text, unless that is as long as a review."""
    for _, value in _fields(item):
        if name := set(vocabulary.words(value)) - vocabulary.filler:
            return name if len(name) <= _LONGEST_NAME else set()
    return set()


def misplaced(
    claim: Passage, subject: Item, items: list[Item], vocabulary: Vocabulary
) -> set[Term]:
    """A claim's amounts that another item has in place of the subject's own, which go unsaid."""
    stated: set[Term] = {term for term in claim.terms if isinstance(term, Amount)}
    if not stated:
        return stated
    said = Terms(claim.text, vocabulary)
    unsaid = {
        key
        for key, value in _fields(subject)
        if any(not said.amounts().has(amount) for *_, amount in Passage(value, said).amounts)
    }
    rivals, rest = [], []
    for item in items[: 2 * _MAX_ITEMS]:
        if item.siblings == subject.siblings and item is not subject:
            rivals += [value for key, value in _fields(item) if key in unsaid]
        else:
            rest += [value for _, value in _fields(item)]
    foreign = _lacking(stated, rest, vocabulary)
    return foreign - _lacking(foreign, rivals, vocabulary)


def _fields(item: Item) -> list[tuple[str, str]]:
    return [(key, value[:_LONGEST_VALUE]) for key, value in item.fields[:_MAX_FIELDS]]


def _lacking(terms: set[Term], values: Iterable[str], vocabulary: Vocabulary) -> set[Term]:
    return terms and Terms("\n".join(values), vocabulary).lacks(terms)
