"""The words and numbers of an English text, and whether another text's are among them."""

from evalstream.metrics.text.words import (
    FUNCTION_WORDS,
    NUMBER_WORDS,
    forms,
    numbers,
    spelled_numbers,
    words,
)

_NOT_CONTENT = FUNCTION_WORDS | NUMBER_WORDS


def is_number(term: str) -> bool:
    return term[0].isdigit()


class Terms:
    """A term is a word, or a number in digits however it was written.

    Two words are the same term if one is an inflection of the other, or if they share their first
    `stem` letters.
    """

    def __init__(self, text: str, stem: int = 8) -> None:
        self.words = words(text)
        self.all = {*self.words, *numbers(text)}
        self.all |= spelled_numbers(self.words, self.all)
        self._stem = stem

    def content(self) -> set[str]:
        return self.all - _NOT_CONTENT

    def lacks(self, terms: set[str]) -> set[str]:
        """Those of `terms` that the text doesn't have in any form."""
        absent = terms - self.all
        starts = {term[:3] for term in absent if len(term) >= 3 and not is_number(term)}
        if not starts:
            return absent
        # Relatives share their first three letters, so most words and most terms need no closer
        # look. The one exception is a doubled letter that is dropped, as from "add" to "ad".
        similar = [word for word in self.all if word[:3] in starts]
        starts = {word[:3] for word in similar}
        stem = self._stem
        stems = {word[:stem] for word in similar if len(word) >= stem}
        return absent - {
            term
            for term in absent
            if (term[:3] in starts or term[1:2] == term[2:3] != "")
            and not is_number(term)
            and (term[:stem] in stems or not self.all.isdisjoint(forms(term)))
        }
