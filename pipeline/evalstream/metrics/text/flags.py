"""Checking an answer against the keys of records that are true, false or null."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice, takewhile
from typing import Literal, NamedTuple

from evalstream.metrics.text.conflicts import LONGEST_SENTENCE
from evalstream.metrics.text.records import run_together
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary
from evalstream.metrics.text.words import word_set

_MAX_FLAGS, _MAX_CLAIMS = 100, 100
_REACH = 4
"""How many words from a key a negation may stand."""
_OF_THE_RECORD = word_set(
    "information info data details specified specify mentioned listed stated unknown unclear"
    " say mention whether"
)
"""With one of these, a sentence says what the record has, and not what is so."""
_OR = word_set("or nor oder noch o ni ou")
_NOT_IN_A_LIST = word_set("i you we they it there can could may will please problem worries worry")
_OWN_STATEMENT = word_set("i you we they it there can is are has have offers")
"""With one of these, what stands between two commas is no item of a list."""
_ONLY_SAYS_SO = word_set("good required allowed enabled available accepted included supported")
"""These words of a key name nothing: "GoodForGroups" is also "suitable for groups"."""
_LATER = word_set("will ll once when if until")

Verdict = Literal["agrees", "contradicts", "unknown"]


class _Flag(NamedTuple):
    stems: frozenset[str]
    value: bool | None
    said_elsewhere: bool
    """The context has its words in another place too, such as a review."""


def check_flags(
    claims: list[Passage], flags: list[tuple[str, bool | None]], context: Terms
) -> Iterator[tuple[str, Verdict]]:
    """Each word of an answer that names a key, and how its claim stands to the key's value."""
    vocabulary = context.vocabulary
    stems = vocabulary.stems
    named = list(_named(flags, context))
    naming = frozenset().union(*(flag.stems for flag in named))
    for claim in claims[:_MAX_CLAIMS]:
        if naming.isdisjoint(map(stems.__getitem__, claim.words)):
            continue
        for part in _statements(claim.text[:LONGEST_SENTENCE], vocabulary):
            present = {stems[word]: word for word in part if word in claim.terms}
            hedged = not vocabulary.absences.isdisjoint(part)
            open_ended = not _LATER.isdisjoint(part) or (
                not _OF_THE_RECORD.isdisjoint(part)
                and (hedged or "unknown" in part or "unclear" in part)
            )
            for flag in named:
                if present.keys() >= flag.stems:
                    naming_words = [present[stem] for stem in flag.stems]
                    denied = _is_denied(min(map(part.index, naming_words)), part, vocabulary)
                    verdict = _verdict(flag, denied=denied, hedged=hedged, open_ended=open_ended)
                    yield from ((word, verdict) for word in naming_words)


def _statements(text: str, vocabulary: Vocabulary) -> Iterator[list[str]]:
    """The words and commas that one negation may reach: a whole list, but not past a "but"."""
    for clause in text.split(";"):
        said: list[str] = []
        for piece in map(vocabulary.words, clause.split(",")):
            if _OWN_STATEMENT.intersection(piece[:3]) and vocabulary.absences.intersection(said):
                yield from _between_contrasts(said, vocabulary)
                said = []
            said += (*piece, ",")
        yield from _between_contrasts(said, vocabulary)


def _between_contrasts(said: list[str], vocabulary: Vocabulary) -> Iterator[list[str]]:
    return (list(group) for _, group in groupby(said, vocabulary.contrasts.__contains__))


def _is_denied(place: int, said: list[str], vocabulary: Vocabulary) -> bool:
    """Whether a negation stands close to a word, with no "and" or comma between them.

    One before a list that ends in "or" reaches all of it: "no parking, music or WiFi".
    """
    ends = {*vocabulary.conjunctions, ","}
    before = said[:place][::-1]
    onward = takewhile(lambda word: word not in vocabulary.conjunctions, said[max(0, place - 1) :])
    if "," in before and not _OR.isdisjoint(onward):
        before = [word for word in before if word != ","][: 3 * _REACH]
        ends |= _NOT_IN_A_LIST
    else:
        before = before[:_REACH]
    # In "WiFi no parking", the "no" belongs to what follows it.
    sides = (
        (before, vocabulary.negations),
        (said[place + 1 : place + _REACH], vocabulary.negations - vocabulary.no),
    )
    return any(
        not negations.isdisjoint(takewhile(lambda word: word not in ends, near))
        for near, negations in sides
    )


def _verdict(flag: _Flag, *, denied: bool, hedged: bool, open_ended: bool) -> Verdict:
    if flag.value:
        return "contradicts" if denied else "agrees"
    if flag.said_elsewhere or (open_ended and flag.value is None):
        return "agrees"
    if not hedged:
        return "contradicts"
    return "unknown" if flag.value is None else "agrees"


def _named(flags: list[tuple[str, bool | None]], context: Terms) -> Iterator[_Flag]:
    """Each way in which an answer may name a key."""
    vocabulary = context.vocabulary
    values: dict[str, set[bool | None]] = {}
    for key, value in flags:
        values.setdefault(key, set()).add(value)
    words = {
        key: set(vocabulary.words(key)) - vocabulary.filler - _ONLY_SAYS_SO
        for key in islice(values, _MAX_FLAGS)
    }
    uses = Counter(word for own in words.values() for word in own)
    # A word that several keys share is only their family's name. A key that is true in one record
    # and false in another decides nothing.
    names = [
        (name, next(iter(values[key])))
        for key, own in words.items()
        if len(values[key]) == 1
        for name in (
            {word for word in own if uses[word] == 1},
            *({each} for each in run_together(key)),
        )
        if name
    ]
    wanted: set[Term] = set().union(*(name for name, _ in names))
    lacking = context.lacks(wanted)
    for name, value in names:
        yield _Flag(
            frozenset(map(vocabulary.stems.__getitem__, name)), value, lacking.isdisjoint(name)
        )
