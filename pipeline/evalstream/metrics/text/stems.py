"""The stems of words, from the Snowball stemmers."""

import threading
from collections.abc import Iterable

from Stemmer import Stemmer

LIGHT = ""
"""The stem of every inflection of a light word, such as "provide", which states no fact."""
_MAX_WORDS, _LONGEST_WORD = 20_000, 24


class Stems(dict[str, str]):
    """The first letters of each word's stem, worked out when the word is first asked for.

    Traffic repeats its words, and a look-up takes a tenth of a stemmer's time. Only short words
    are kept, and all are forgotten when there are too many, so this holds at most about 6 MB.
    """

    def __init__(self, algorithm: str | None, length: int, light: Iterable[str] = ()) -> None:
        self._algorithm, self._length = algorithm, length
        self._local = threading.local()
        self._light = frozenset(map(self._whole_stem, light))

    def __missing__(self, word: str) -> str:
        whole = self._whole_stem(word[:_LONGEST_WORD])
        stem = LIGHT if whole in self._light else whole[: self._length] or word[: self._length]
        if len(self) >= _MAX_WORDS:
            self.clear()
        if len(word) <= _LONGEST_WORD:
            self[word] = stem
        return stem

    def _whole_stem(self, word: str) -> str:
        if self._algorithm is None:
            return word
        # A stemmer has state, so each thread has its own.
        if not hasattr(self._local, "stemmer"):
            self._local.stemmer = Stemmer(self._algorithm, 0)
        stem: str = self._local.stemmer.stemWord(word)
        return stem
