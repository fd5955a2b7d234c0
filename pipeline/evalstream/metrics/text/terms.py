"""The words and amounts of a text, and whether another text's are among them."""

import re
from collections.abc import Iterable, Iterator

from evalstream.metrics.text.amounts import MONTH_OF_YEAR, Amount, Amounts, amounts, is_written_in
from evalstream.metrics.text.stems import LIGHT
from evalstream.metrics.text.vocabulary import UNSPACED, Vocabulary
from evalstream.metrics.text.words import fold, letters, lower_in_place, words

Term = str | Amount

_UNSPACED = re.compile(f"[{UNSPACED}]")
_WRITTEN_WORD = re.compile("[^\\W\\d_](?:[^\\W\\d_]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963])*")
_ASCII_WORD = re.compile("[A-Za-z]+")
_SPACED_DIGITS = re.compile(r"\d \d{3}")
_SHORTEST_PART, _LONGEST_COMPOUND = 4, 30
_MAX_SEARCHES = 100
"""How many terms may be looked for letter by letter. Each costs a pass over the text."""


class Terms:
    """A term is a word or an amount.

    Two words are the same term if their stems begin alike. A `loose` comparison asks for fewer
    letters, and so takes "interest" for "internal" now and then.
    """

    def __init__(self, text: str, vocabulary: Vocabulary, *, loose: bool = False) -> None:
        self.text, self.vocabulary, self._loose = text, vocabulary, loose
        self.words = vocabulary.words(text)
        self.distinct = set(self.words)
        # What is worked out only if it is needed. These are no cached properties: before Python
        # 3.12, one thread in such a property holds up every other.
        self._stems: set[str] | None = None
        self._amounts: Amounts | None = None
        self._lines: tuple[str, str] | None = None
        if vocabulary.unspaced:
            for run in list(filter(_UNSPACED.match, self.distinct)):
                self.distinct.update(run, map(str.__add__, run, run[1:]))

    def lacks(self, terms: set[Term]) -> set[Term]:
        """Those of another text's terms that this text doesn't have in any form."""
        absent = terms - self.distinct
        said = [term for term in absent if type(term) is str]
        lacking: set[Term] = set(self._lacks_words(said)) if said else set()
        if len(said) < len(absent):
            lacking |= self._lacks_amounts([term for term in absent if isinstance(term, Amount)])
        return lacking

    def _lacks_words(self, absent: list[str]) -> list[str]:
        vocabulary = self.vocabulary
        stems = vocabulary.loose_stems if self._loose else vocabulary.stems
        if (known := self._stems) is None:
            known = self._stems = {LIGHT, *map(stems.__getitem__, self.distinct)}
        absent = [word for word in absent if stems[word] not in known]
        for month in vocabulary.months.keys() & absent:
            if self.amounts().has_in(MONTH_OF_YEAR, vocabulary.months[month]):
                absent.remove(month)
        if self._loose and vocabulary.compounds and len(absent) <= _MAX_SEARCHES:
            joined = " ".join(self.distinct)
            whole = ((word, vocabulary.stems[word]) for word in absent)
            absent = [word for word, stem in whole if len(stem) <= 3 or stem not in joined]
            absent = [word for word in absent if not self._has_both_parts(word, known)]
        return absent

    def _has_both_parts(self, word: str, known: set[str]) -> bool:
        """Whether a compound joins two of this text's words, as "Laubnest" does."""
        stems = self.vocabulary.loose_stems
        return len(word) <= _LONGEST_COMPOUND and any(
            stems[word[cut:]] in known and stems[word[:cut]] in known
            for cut in range(_SHORTEST_PART, len(word) - _SHORTEST_PART + 1)
        )

    def _lacks_amounts(self, wanted: list[Amount]) -> set[Amount]:
        if len(wanted) <= _MAX_SEARCHES:
            wanted = [
                each for each in wanted if not is_written_in(self.text, each, self.vocabulary)
            ]
        return {each for each in wanted if not self.amounts().has(each)}

    def amounts(self) -> Amounts:
        if self._amounts is None:
            text, vocabulary = self.text, self.vocabulary
            found = [amount for _, _, amount in amounts(text, vocabulary, self.distinct)]
            # In a table's row, "100 200" is two numbers.
            if rows := [each.written for each in found if _SPACED_DIGITS.search(each.written)]:
                apart = "\n".join(rows).replace(" ", "  ")
                found += (amount for _, _, amount in amounts(apart, vocabulary, ()))
            months = [number for name, number in vocabulary.months.items() if name in self.distinct]
            self._amounts = Amounts(found, months)
        return self._amounts

    def lines(self) -> tuple[str, str]:
        """The text with a line for each sentence, and the same in lower case."""
        if self._lines is None:
            text = self.text + "\n"
            for stop in (". ", "? ", "! ") if text.isascii() else (". ", "? ", "! ", *"。？！।"):
                text = text.replace(stop, "\n") if stop[0] in text else text
            self._lines = text, lower_in_place(text)
        return self._lines

    def cut(self, run: str) -> Iterator[str]:
        """Unspaced text as words of two characters, cut where this text has the same pairs.

        Overlapping pairs would be simpler, but each change of word order would make new ones.
        """
        if not _UNSPACED.match(run) or run in self.vocabulary.filler:
            yield run
            return
        known, place = self.distinct, 0
        while place < len(run):
            pair = run[place : place + 2]
            if len(pair) == 2 and pair in known:
                size = 2
            elif place and run[place - 1 : place + 1] in known:
                place += 1  # The last character of a known word of three.
                continue
            else:
                following = run[place + 1 : place + 3]
                size = 1 if len(following) == 2 and following in known else 2
            yield run[place : place + size]
            place += size


class Passage:
    """A text whose terms are to be looked for in another."""

    def __init__(self, text: str, other: Terms) -> None:
        vocabulary = other.vocabulary
        self.text = text
        self.words = vocabulary.words(text)
        self.amounts = amounts(text, vocabulary, self.words)
        stated = self.amounts and [found for found in self.amounts if not found[2].loose]
        if stated:
            # A scale or a unit is a part of its amount, and not a word of its own.
            self.words = vocabulary.words(_blanked(text, stated))
        if vocabulary.unspaced:
            self.words = [word for run in self.words for word in other.cut(run)]
        said: set[Term] = {*self.words}
        self.terms = said - vocabulary.filler
        """Those that state a fact."""
        for _, _, amount in stated:
            self.terms.add(amount)

    def anchors(self) -> set[Term]:
        """The terms that no paraphrase changes: amounts, and words with a capital letter."""
        capitals = " ".join(word for word in self.written(self.terms) if word[0].isupper())
        return self.terms & {*words(capitals), *(amount for _, _, amount in self.amounts)}

    def written(self, terms: set[Term]) -> list[str]:
        """The words among some of the terms, as the text writes them."""
        if self.text.isascii():
            return [word for word in _ASCII_WORD.findall(self.text) if word.lower() in terms]
        return [self.text[a:b] for a, b, term in self.spans(terms) if isinstance(term, str)]

    def spans(self, terms: set[Term]) -> Iterator[tuple[int, int, Term]]:
        """Where some of the terms stand in the text."""
        yield from (found for found in self.amounts if found[2] in terms)
        if self.text.isascii() and len(terms) <= _MAX_SEARCHES:
            plain = f" {letters(self.text)} "
            for term in sorted([term for term in terms if isinstance(term, str)]):
                spaced, start = f" {term} ", -1
                while (start := plain.find(spaced, start + 1)) >= 0:
                    yield start, start + len(term), term
            return
        for match in _WRITTEN_WORD.finditer(self.text):
            written = match[0]
            if _UNSPACED.search(written):
                for start, end, piece in _pieces(written, terms):
                    yield match.start() + start, match.start() + end, piece
            elif (word := fold(written).lower()) in terms:
                yield *match.span(), word


def _blanked(text: str, spans: Iterable[tuple[int, int, object]]) -> str:
    """A text with spaces in place of some stretches, which are given in order."""
    parts: list[str] = []
    place = 0
    for start, end, _ in spans:
        if start >= place:
            parts += (text[place:start], " " * (end - start))
            place = end
    return "".join((*parts, text[place:]))


def _pieces(written: str, terms: set[Term]) -> Iterator[tuple[int, int, Term]]:
    end = 0
    for match in re.finditer(f"[{UNSPACED}]|[^{UNSPACED}]+", written):
        start = match.start()
        for piece in (written[start : start + 2], match[0]):
            if start >= end and (word := "".join(words(piece))) in terms:
                end = start + len(piece)
                yield start, end, word
