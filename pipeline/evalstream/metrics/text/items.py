"""Checking that an answer gives each of a list's objects its own values.

Another object's price is in the record too, so no look at the terms alone finds it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from evalstream.metrics.text.amounts import Amount
from evalstream.metrics.text.records import Item
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary
from evalstream.metrics.text.words import word_set

_MAX_ITEMS, _MAX_FIELDS, _MAX_CLAIMS = 30, 30, 12
_LONGEST_VALUE, _LONGEST_NAME = 200, 4
_COMPARES = word_set("than compared versus vs unlike other others instead")
"""With one of these, a sentence is also about an item that it doesn't name."""


def subjects(
    claims: list[Passage], items: list[Item], vocabulary: Vocabulary
) -> Iterator[tuple[Passage, Item]]:
    """Each claim that names just one of a list's items, with that item."""
    sizes = Counter(item.siblings for item in items)
    listed = [item for item in items if sizes[item.siblings] > 1]
    if len(listed) > _MAX_ITEMS:
        return
    named = [(item, _name(item, vocabulary)) for item in listed]
    uses = Counter(word for _, name in named for word in name)
    for claim in claims[:_MAX_CLAIMS] if named else ():
        telling = {word for word in claim.words if uses[word] == 1}
        meant = [(item, name) for item, name in named if not telling.isdisjoint(name)]
        if len(meant) == 1 and _COMPARES.isdisjoint(claim.words):
            item, name = meant[0]
            if 2 * len(name.intersection(claim.words)) >= len(name):
                yield claim, item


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
