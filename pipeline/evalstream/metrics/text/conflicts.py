"""Finding where an answer uses the context's own words to say something else.

A short claim is set beside the statements of the context that it nearly copies. It conflicts with
them if it has another name or amount in the same place, or if just one side has a negation.
Anything freer is left alone, since a false alarm on a paraphrase costs more than a miss.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

from evalstream.metrics.text.amounts import Amount
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary, one_of

# Each claim that is looked at costs a few passes over the context, so their number has a bound.
_MAX_CLAIMS, _MAX_PLACES = 4, 12
_MAX_TERMS, _SHORTEST_CLAUSE, LONGEST_SENTENCE = 8, 3, 600
_MAX_EXTRA_TERMS, _MAX_EXTRA_LETTERS = 4, 40
"""By how much a statement may be longer than a clause that is a near-copy of it."""
_CUE = 4
"""The first letters by which a word is looked for."""
_OPENING_NO = re.compile(r"^\W{0,4}\w{1,4}[,，،]")


def conflicts(
    claims: list[Passage], context: Terms, lacking: set[Term], new: set[Term]
) -> set[Term]:
    """The terms of an answer that the context denies, or has about something else.

    `lacking` are the answer's terms that the context doesn't have. Of these, the conversation
    doesn't have the `new` ones either.
    """
    suspects = (
        claim
        for claim in claims
        if 2 <= len(claim.terms) <= _MAX_TERMS
        and len(claim.terms & new) <= bool(claim.amounts)
        and len(claim.text) <= LONGEST_SENTENCE
    )
    found: set[Term] = set()
    for claim in islice(suspects, _MAX_CLAIMS):
        if claim.text.strip(" .") in context.text and claim.text[:1].isupper():
            continue  # A quotation.
        # Only a claim with two things to mix up is worth taking apart.
        mixed = len(claim.amounts) > 1 or sum(map(str.isupper, claim.text)) > 2
        parts = _clauses(claim.text, context.vocabulary) if mixed else []
        for clause in [claim, *(Passage(part, context) for part in parts if len(parts) > 1)]:
            known = clause.terms - new
            if len(known) > 1 and (sentences := _alike(clause, known, context)):
                comparison = _Comparison(clause, known, sentences, context)
                found.update(comparison.denied(), comparison.swapped(claim, lacking))
    return found


def miscounted(claims: list[Passage], context: Terms) -> set[Term]:
    """The small numbers in words that differ from the context's count of the same thing.

    Others are no claims, since they mostly count the answer's own items: "for two reasons".
    """
    vocabulary, found = context.vocabulary, set[Term]()
    counts = [(claim, each) for claim in claims for each in claim.amounts if each[2].loose]
    for claim, (start, end, amount) in counts[:_MAX_CLAIMS]:
        number, *rest = claim.text[start : end + 30].lower().split()
        thing = rest[0].strip(".,") if rest else ""
        if number in vocabulary.function_words or len(thing) < 4 or thing in vocabulary.filler:
            continue
        written = context.text
        theirs: list[str] = []
        place = 0
        while len(theirs) < _MAX_PLACES and (place := written.find(f" {thing}", place + 1)) > 0:
            before = written[max(0, place - 20) : place].split()[-1:]
            theirs.append(" ".join([*before, thing]))
        # Where the thing also stands with no number, the context may count it in another way.
        same = f"{number} {thing}" in theirs
        if theirs and not same and all(Passage(text, context).amounts for text in theirs):
            found |= context.lacks({amount})
    return found


def _clauses(text: str, vocabulary: Vocabulary) -> list[str]:
    """The parts of a sentence. An item of a list, or "In 2019", is too short to be one."""
    found: list[str] = []
    least = _SHORTEST_CLAUSE * (2 if vocabulary.unspaced else 1)
    size = len if vocabulary.unspaced else lambda part: len(part.split())
    parts = _clause_end(vocabulary).split(text)
    for place in range(0, len(parts), 2):
        if size(parts[place]) >= least and found and size(found[-1]) >= least:
            found.append(parts[place])
        else:
            found[-1:] = ["".join([*found[-1:], *parts[max(0, place - 1) : place + 1]])]
    return found


@cache
def _clause_end(vocabulary: Vocabulary) -> re.Pattern[str]:
    space = "" if vocabulary.unspaced else " "
    return re.compile(f"([,;] |[，；、،]|{space}{one_of(vocabulary.conjunctions)}{space})")


def _alike(clause: Passage, known: set[Term], context: Terms) -> list[list[str]]:
    """The sentences that have all of a clause's words but a name, each before its clauses.

    This goes by letters alone, to be quick. It gives none if the context seems to say the same as
    the clause, or has no near-copy of it.
    """
    vocabulary = context.vocabulary
    written = clause.written(known)
    cues = {word[:_CUE].lower() for word in written}
    needed = {word[:_CUE] for word in written if not word[0].isupper()}
    figures = [amount.written or "\n" for *_, amount in clause.amounts if not amount.loose]
    negative = not vocabulary.negations.isdisjoint(clause.words)

    def is_like(text: str) -> bool:
        missed = [cue for cue in cues if cue not in text]
        return len(missed) <= min(2, len(cues) - 1) and needed.isdisjoint(missed)

    found, near = [], False
    for sentence in _sentences_with(needed, cues, context):
        if not is_like(sentence.lower()):
            continue
        parts = _clauses(sentence, vocabulary)
        for part in parts:
            same = all(map(part.lower().__contains__, (*cues, *figures)))
            if same and negative != vocabulary.negations.isdisjoint(vocabulary.words(part)):
                return []
        found.append([sentence, *parts] if len(parts) > 1 else parts)
        longest = len(clause.text) + _MAX_EXTRA_LETTERS
        near = near or any(len(text) <= longest and is_like(text.lower()) for text in found[-1])
    return found if near else []


def _sentences_with(needed: set[str], cues: set[str], context: Terms) -> list[str]:
    """Those with the rarest needed cue or, if none is needed, with one of any two cues."""
    written, lower = context.lines()
    counted = []
    for cue in sorted(needed or cues)[:3]:
        counted.append((lower.count(cue), cue))
        if needed and counted[-1][0] <= 2:
            break  # Rare enough.
    found: dict[int, str] = {}
    for count, cue in sorted(counted)[: 1 if needed else 2]:
        end = 0
        while count <= _MAX_PLACES and (place := lower.find(cue, end)) >= 0:
            start, end = lower.rfind("\n", 0, place) + 1, lower.index("\n", place)
            if end - start <= LONGEST_SENTENCE:
                found[start] = written[start:end]
    return list(found.values())


class _Statement(NamedTuple):
    """A sentence of the context, or a clause of one."""

    terms: Terms
    lacks: set[Term]
    """The terms of the answer's clause that it doesn't have."""


class _Comparison:
    """One clause of the answer, beside the sentences that are like it."""

    def __init__(
        self, clause: Passage, known: set[Term], sentences: list[list[str]], context: Terms
    ) -> None:
        self._clause, self._known, self._context = clause, known, context
        self._vocabulary = context.vocabulary
        self._sentences = [[self._statement(text) for text in texts] for texts in sentences]

    def _terms_of(self, text: str) -> Terms:
        return Terms(text, self._vocabulary, loose=True)

    def _statement(self, text: str) -> _Statement:
        terms = self._terms_of(text)
        return _Statement(terms, terms.lacks(self._known))

    def _saying(self, but_for: set[Term]) -> list[_Statement]:
        """The clauses that have all other terms or, where a sentence has none, the sentence."""
        found = []
        for sentence, *parts in self._sentences:
            if sentence.lacks <= but_for:
                found += [part for part in parts if part.lacks <= but_for] or [sentence]
        return found

    def _near_copies(
        self, statements: list[_Statement], text: str
    ) -> Iterator[tuple[Passage, set[Term]]]:
        """Those that add few terms to a text, each with the terms that it adds."""
        ours, clause = self._terms_of(text), self._clause
        # Two common words are too little to tell one statement from another. A name is not.
        vague = len(clause.terms) == 2 and not clause.terms <= clause.anchors()
        most = 2 if vague else _MAX_EXTRA_TERMS
        for statement in statements:
            theirs = Passage(statement.terms.text, ours)
            extra = ours.lacks(theirs.terms)
            if len(extra) <= most:
                yield theirs, extra

    def denied(self) -> set[Term]:
        """The word that the clause denies and the context affirms, or the other way around."""
        clause, saying = self._clause, self._saying(set())
        if not saying or self._known != clause.terms:
            return set()
        ours = self._vocabulary.words(_OPENING_NO.sub("", clause.text))
        flipped = [_flipped(ours, each.terms.words, self._vocabulary) for each in saying]
        if not all(flipped) or not any(self._near_copies(saying, clause.text)):
            return set()
        return {
            term for term in clause.terms if isinstance(term, str) and term[:_CUE] in flipped[0]
        }

    def swapped(self, claim: Passage, lacking: set[Term]) -> Iterator[Term]:
        """Each name or amount in whose place the context's statement has another."""
        clause = self._clause
        anchors = clause.anchors() & self._known
        full_names = [pair for pair in pairwise(clause.words) if anchors.issuperset(pair)]
        for group in [*((anchor,) for anchor in anchors), *full_names]:
            saying, anchor = self._saying({*group}), group[0]
            if not saying or not all(each.lacks == {*group} for each in saying):
                continue
            if len(group) == len(self._known) or not self._is_sure(anchor):
                continue
            # What the user said may rightly stand beside what the context says.
            copies = self._near_copies(saying, (claim if anchor in lacking else clause).text)
            if any(self._has_rival(group, theirs, extra) for theirs, extra in copies):
                yield from group

    def _is_sure(self, anchor: Term) -> bool:
        """Whether the rest of the clause shows what the anchor is said of."""
        others = [term for term in self._known - {anchor} if isinstance(term, str)]
        if self._known == self._clause.terms:
            return bool(others) and (isinstance(anchor, Amount) or self._is_name(anchor))
        # A new word may change what is said, as "closed in 2020" does to "opened in 2019". So the
        # amount must come from a statement of the same form about something else.
        statements = (statement for sentence in self._sentences for statement in sentence)
        return (
            isinstance(anchor, Amount)
            and len(others) > 1
            and any(len(each.lacks) == 1 and anchor not in each.lacks for each in statements)
        )

    def _is_name(self, word: str) -> bool:
        """A word that is also written in lower case has its capital from its place."""
        return len(word) > 1 and f" {word[:-1]}" not in self._context.text

    def _has_rival(self, group: tuple[Term, ...], theirs: Passage, extra: set[Term]) -> bool:
        if isinstance(amount := group[0], Amount):
            return any(same_kind(amount, term, is_field=":" in theirs.text) for term in extra)
        said = self._clause.words
        ours = _neighbours(str(group[0]), said)[0], _neighbours(str(group[-1]), said)[1]
        return any(
            own and own == other
            for rival in extra & theirs.anchors()
            if isinstance(rival, str) and self._is_name(rival)
            for own, other in zip(ours, _neighbours(rival, theirs.words), strict=True)
        )


def _neighbours(name: str, said: list[str]) -> tuple[str, str]:
    """The words before and after a name, or none at an end of the text."""
    place = said.index(name)
    return "".join(said[max(0, place - 1) : place]), "".join(said[place + 1 : place + 2])


def same_kind(amount: Amount, other: Term, *, is_field: bool) -> bool:
    """Whether two amounts measure the same thing. With no unit, a year is like only a year."""
    if not isinstance(other, Amount):
        return False
    ours, theirs = amount.readings[0], other.readings[0]
    if ours.unit and theirs.unit:
        return ours.unit.measure == theirs.unit.measure
    if theirs.unit or (ours.unit and not is_field):
        return False  # Only a record's field leaves a unit out.
    years = [each.unit is None and each.value in range(1500, 2100) for each in (ours, theirs)]
    return years[0] == years[1]


def _flipped(ours: list[str], theirs: list[str], vocabulary: Vocabulary) -> str:
    """The word that just one of two clauses denies, if they agree in all that follows it."""
    negations = [
        (said, place)
        for said in (ours, theirs)
        for place, word in enumerate(said)
        if word in vocabulary.negations
    ]
    if len(negations) != 1 or not vocabulary.conditions.isdisjoint(ours + theirs):
        return ""
    if vocabulary.are_opposed(set(ours), set(theirs)):
        return ""  # "Before it ships" agrees with "not after it ships".
    said, place = negations[0]
    other = theirs if said is ours else ours
    before, after = said[:place][::-1], said[place + 1 :]
    for word in (*before, *after) if vocabulary.negation_follows else (*after, *before):
        if word not in vocabulary.function_words:
            break
        if word not in other and not vocabulary.unspaced:
            return ""  # "Not only" denies nothing.
    else:
        return ""
    places = [n for n, own in enumerate(ours) if own.startswith(word[:_CUE]) or own in word]
    if not places or not any(each.startswith(word[:_CUE]) or word in each for each in other):
        return ""
    # "Refundable within 30 days" agrees with "not refundable after 30 days".
    tail = vocabulary.function_words.intersection(ours[places[-1] :]) - vocabulary.negations
    return word if vocabulary.unspaced or tail.issubset(theirs) else ""
