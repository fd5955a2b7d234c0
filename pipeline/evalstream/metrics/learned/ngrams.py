"""A text as hashed n-grams. Stored models depend on all of this, so a change needs a new
`schema_version` for them."""

import math
import re
import unicodedata
from array import array
from collections.abc import Iterable
from functools import lru_cache
from zlib import crc32

BUCKETS = 2**20
_MASK = BUCKETS - 1
_OPENING, _ENDING = 600, 200
_LONGEST_WORD = 24
_FIRST_WORDS = 30
_CACHED_WORDS = 20_000

# Each of these is a word by itself: punctuation, symbols, emoji, and Chinese and Japanese, which
# have no spaces. They are ranges since `\w` differs between Python's versions, and would split
# Indian scripts at each vowel sign.
_ALONE = (
    r"!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\u3001-\u9fff\U0001f000-\U0003ffff"
)
_WORD = re.compile(f"[^ {_ALONE}]{{1,{_LONGEST_WORD}}}|[{_ALONE}]")


def excerpt(text: str) -> str:
    """All that a learned metric reads of a text: the whole, or else its opening and its ending."""
    if len(text) <= _OPENING + 1 + _ENDING:
        return text
    return f"{text[:_OPENING]} {text[-_ENDING:]}"


def plain(text: str) -> str:
    """The excerpt, with one spelling for cases, widths and spaces."""
    # Cut again, since one character may be spelled out as many.
    folded = excerpt(unicodedata.normalize("NFKC", excerpt(text)).casefold())
    return " ".join(folded.replace("’", "'").split())


def ngrams(text: str) -> list[int]:
    """The buckets of its pairs and first words, and of each different word and its pieces."""
    words, order = _words_and_order(text)
    return [*order, *(bucket for word in words for bucket in _buckets_of(word))]


class NgramWeights:
    """Weighs a text's n-grams. A word's pieces are summed once and remembered, which is where
    the time would go. It is safe to share between threads."""

    def __init__(self, weights: Iterable[tuple[int, float]]) -> None:
        self._weights = table = array("f", [0.0]) * BUCKETS
        for bucket, weight in weights:
            table[bucket] = weight

        @lru_cache(maxsize=_CACHED_WORDS)
        def of_word(word: str) -> tuple[float, int]:
            buckets = _buckets_of(word)
            return math.fsum([table[bucket] for bucket in buckets]), len(buckets)

        self._of_word = of_word

    def total(self, text: str) -> float:
        """The sum of the weights of `ngrams(text)`, over the square root of their number."""
        words, order = _words_and_order(text)
        if not words:
            return 0.0
        sums, sizes = zip(*map(self._of_word, words), strict=True)
        total = math.fsum([*sums, *map(self._weights.__getitem__, order)])
        return total / math.sqrt(sum(sizes) + len(order))


def _words_and_order(text: str) -> tuple[set[str], list[int]]:
    """Its different words, and the buckets that depend on their order."""
    words = _WORD.findall(plain(text).encode(errors="replace").decode())
    spelled = list(map(str.encode, words))
    # Each word's CRC starts from that of the word before. The first starts from 2, which marks it.
    before = [2, *[crc32(word, 1) ^ 1 for word in spelled]]
    pairs = list(map(crc32, spelled, before))
    # An answer shows its stance first, so its first words and pairs also have buckets of their
    # own, which count double.
    first = {crc32(b"^", each) & _MASK for each in before[1 : _FIRST_WORDS + 1]}
    first.update(crc32(b"^", each) & _MASK for each in pairs[1:_FIRST_WORDS])
    return set(words), [*{pair & _MASK for pair in pairs}, *first, *first]


def _buckets_of(word: str) -> list[int]:
    """The word's own, and those of its runs of 3 to 5 characters, with a space at each end."""
    wide = f" {word} ".encode("utf-32-le")
    runs = [
        crc32(wide[at : at + size]) & _MASK
        for size in (12, 16, 20)
        for at in range(0, len(wide) - size + 1, 4)
    ]
    return [crc32(word.encode(), 1) & _MASK, *runs]
