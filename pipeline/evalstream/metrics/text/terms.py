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
        self._stems: set[str] | None = None

    def content(self) -> set[str]:
        return self.all - _NOT_CONTENT

    def lacks(self, terms: set[str]) -> set[str]:
        """Those of `terms` that the text doesn't have in any form."""
        return {term for term in terms - self.all if not self._has_relative(term)}

    def _has_relative(self, term: str) -> bool:
        if len(term) < 3 or is_number(term):
            return False
        stem = self._stem
        if len(term) >= stem:
            if self._stems is None:
                self._stems = {word[:stem] for word in self.all}
            if term[:stem] in self._stems:
                return True
        return not self.all.isdisjoint(forms(term))
