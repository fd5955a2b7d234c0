"""Finding the small change by which a copy of the context's words says something else.

Where a claim runs word for word with a sentence of the context, what stands in a gap is no
paraphrase if it is a negation, an opposite, or another amount, month or name.
"""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, pairwise
from typing import NamedTuple

from evalstream.metrics.text.amounts import Amount, Amounts
from evalstream.metrics.text.conflicts import LONGEST_SENTENCE, same_kind
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary

# Each claim that is looked at costs a few passes over the context, so their number has a bound.
_MAX_CLAIMS, _MAX_CUES, _MAX_PLACES, _MAX_SENTENCES = 6, 16, 12, 3
_CUE = 5
"""The first letters by which a word is looked for."""
# These are numbers of terms.
_MAX_NEW, _LONGEST_GAP, _NEGATION_REACH, _SHORT_CLAIM = 2, 2, 3, 10
_STOP = re.compile(r"[,;:](?= )")
_EDGE = ","
"""Stands for the end of a sentence or of a part of one."""


class _Sentence:
    """A sentence's terms in order, with the small words that can turn it around."""

    def __init__(self, passage: Passage, vocabulary: Vocabulary) -> None:
        text, self.words = passage.text, set(passage.words)
        self.negative = not vocabulary.negations.isdisjoint(self.words)
        kept = passage.terms | vocabulary.negations | vocabulary.more | vocabulary.less
        kept.update(vocabulary.conjunctions)
        for start, end, amount in passage.amounts:
            if text[start:end].lower() not in vocabulary.function_words:  # "Un" is also "a".
                kept.add(amount)
        spans = [*passage.spans(kept), *((*stop.span(), _EDGE) for stop in _STOP.finditer(text))]
        self.terms: list[Term] = [_EDGE]
        self.names: set[Term] = set()
        place = 0
        for start, end, term in sorted(spans, key=lambda span: (span[0], -span[1])):
            # "È" means "is", and only its term is that of the conjunction "e".
            if term in vocabulary.conjunctions and text[start:end].lower() != term:
                continue
            if start >= place:  # A unit is a part of its amount.
                self.terms.append(_EDGE if term in vocabulary.conjunctions else term)
                if start and text[start].isupper() and not vocabulary.capital_nouns:
                    self.names.add(term)
                place = end
        self.terms.append(_EDGE)
        self.keys = [
            vocabulary.stems[term] if isinstance(term, str) else str(term.readings[0][:2])
            for term in self.terms
        ]

    def has(self, run: list[str]) -> bool:
        return any(self.keys[place : place + len(run)] == run for place in range(len(self.keys)))

    def says(self, claim: "_Sentence") -> bool:
        """Whether it has all of a claim's terms, in any order, and denies no more than it does."""
        return set(claim.keys).issubset(self.keys) and self.negative == claim.negative


class _Gap(NamedTuple):
    """One sentence's side of a place where two differ."""

    sentence: _Sentence
    start: int
    end: int

    def terms(self, reach: int = 0) -> list[Term]:
        return self.sentence.terms[max(0, self.start - reach) : self.end + reach]

    def is_in(self, other: _Sentence) -> bool:
        return set(self.sentence.keys[self.start : self.end]).issubset(other.keys)

    def borrows_more(self, other: _Sentence, known: set[Term]) -> bool:
        """Whether another of the `known` terms isn't from the other sentence either.

        "To Rio it takes 5 days" may borrow the wording of "To Lima it takes 3 days".
        """
        own = zip(self.sentence.terms, self.sentence.keys, strict=True)
        outside = known.difference(self.terms())
        return any(term in outside and key not in other.keys for term, key in own)


def edited(claims: list[Passage], context: Terms, new: set[Term]) -> set[Term]:
    """The terms of an answer that alter a sentence of the context. No source has the `new` ones."""
    vocabulary = context.vocabulary
    suspects = (
        claim
        for claim in claims
        if len(claim.terms & new) <= min(_MAX_NEW, len(claim.terms) // 3)
        and len(claim.text) <= LONGEST_SENTENCE
    )
    found: set[Term] = set()
    for claim in islice(suspects, _MAX_CLAIMS):
        said, known = _Sentence(claim, vocabulary), claim.terms - new
        others = [_Sentence(Passage(text, context), vocabulary) for text in _likest(claim, context)]
        for ours, theirs in (gap for other in others for gap in _gaps(said, other)):
            # Another sentence may say just what the claim says.
            run = said.keys[max(0, ours.start - 2) : ours.end + 1]
            rest = (other for other in others if other is not theirs.sentence)
            if any(other.has(run) for other in others) or any(other.says(said) for other in rest):
                continue
            if _denies(ours, theirs, vocabulary):
                beside = [said.terms[ours.end], said.terms[ours.start - 1]]
                found.update([term for term in beside if term in claim.terms][:1])
            elif _replaces(ours, theirs, vocabulary) and not ours.borrows_more(
                theirs.sentence, known
            ):
                found.update(ours.terms())
    return found


def _likest(claim: Passage, context: Terms) -> list[str]:
    """The sentences that have the most of a claim's words. This goes by letters, to be quick."""
    written, lower = context.lines()
    shared: Counter[int] = Counter()
    for cue in sorted({word[:_CUE].lower() for word in claim.written(claim.terms)})[:_MAX_CUES]:
        end = 0
        for _ in range(_MAX_PLACES):
            if (place := lower.find(cue, end)) < 0:
                break
            shared[lower.rfind("\n", 0, place) + 1] += 1
            end = lower.index("\n", place)
    starts = [start for start, _ in shared.most_common(_MAX_SENTENCES)]
    sentences = (written[start : lower.index("\n", start)] for start in starts)
    return [text for text in sentences if len(text) <= LONGEST_SENTENCE]


def _gaps(ours: _Sentence, theirs: _Sentence) -> Iterator[tuple[_Gap, _Gap]]:
    """The short gaps between the runs that two sentences share."""
    runs = SequenceMatcher(None, ours.keys, theirs.keys, autojunk=False).get_matching_blocks()
    least = 2 if len(ours.keys) <= _SHORT_CLAIM else 3
    for left, right in pairwise(runs[:-1]):
        own = _Gap(ours, left.a + left.size, right.a)
        other = _Gap(theirs, left.b + left.size, right.b)
        around = ours.keys[left.a : own.start] + ours.keys[own.end : own.end + right.size]
        shared = len(around) - around.count(_EDGE)
        is_short = max(len(own.terms()), len(other.terms())) <= _LONGEST_GAP
        if shared >= least and is_short and _EDGE not in own.terms() + other.terms():
            yield own, other


def _denies(ours: _Gap, theirs: _Gap, vocabulary: Vocabulary) -> bool:
    """Whether a gap is only a negation, and nothing else in the two sentences makes up for it."""
    negations = vocabulary.negations
    near = [negations.isdisjoint(gap.terms(_NEGATION_REACH)) for gap in (ours, theirs)]
    return (
        negations.issuperset(ours.terms() + theirs.terms())
        and near[0] != near[1]
        and vocabulary.conditions.isdisjoint(ours.sentence.words | theirs.sentence.words)
        # "Within 30 days" agrees with "not after 30 days".
        and (vocabulary.more | vocabulary.less).isdisjoint({*ours.terms(2)} ^ {*theirs.terms(2)})
        and not vocabulary.are_opposed(ours.sentence.words, theirs.sentence.words)
    )


def _replaces(ours: _Gap, theirs: _Gap, vocabulary: Vocabulary) -> bool:
    """Whether a gap has a rival of what the context has there. Another word may be a synonym."""
    said, given = ours.terms(), theirs.terms()
    if not said or not given:
        return False
    if isinstance(amount := said[0], Amount) and len(said) == len(given) == 1:
        rival = given[0]
        is_other = isinstance(rival, Amount) and not Amounts([rival], []).has(amount)
        return is_other and same_kind(amount, rival, is_field=False)
    more, less = vocabulary.more, vocabulary.less
    for one, other in ((more, less), (less, more)):
        if not one.isdisjoint(said) and not other.isdisjoint(given):
            words = ours.sentence.words ^ theirs.sentence.words
            return len(said) == len(given) == 1 and vocabulary.negations.isdisjoint(words)
    # With both in one sentence, this is a list or another order of words.
    if ours.is_in(theirs.sentence) or theirs.is_in(ours.sentence):
        return False
    return all(term in vocabulary.months for term in said + given) or (
        said[0] in ours.sentence.names
        and given[0] in theirs.sentence.names
        and ours.sentence.negative == theirs.sentence.negative
    )
