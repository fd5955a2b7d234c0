"""Looking for many English phrases in one pass over a text."""

import re
import string
from collections.abc import Iterable

import re2  # type: ignore[import-untyped, unused-ignore]

from evalstream.metrics.text.words import fold

_KEPT = string.ascii_letters + string.digits + "'."
_SIMPLIFY = bytes(
    ord(char.lower() if char in _KEPT else "." if char in "!?;\n" else " ")
    for char in map(chr, range(256))
)
_CONTRACTIONS = (
    (b"can't", b"can not"),
    (b"won't", b"will not"),
    (b"n't", b" not"),
    (b"'m", b" am"),
    (b"'re", b" are"),
    (b"'ll", b" will"),
    (b"'d", b" would"),
    (b"'ve", b" have"),
    (b"t's", b"t is"),
    (b"there's", b"there is"),
    (b"'", b" "),
)
_QUOTATION = re.compile(r'["“][^"“”\n]*["”]')


def unquoted(text: str) -> str:
    """The speaker's own words. In JSON, or a text that is all one quotation, that is everything."""
    if ('"' not in text and "“" not in text) or text.lstrip().startswith(("{", "[", "```")):
        return text
    own = _QUOTATION.sub(" it ", text)
    return text if own.strip() == "it" else own


def simplify(text: str) -> bytes:
    """Lower-case words with no contractions, spaces around each, and a dot for a stop."""
    simple = fold(text).encode().translate(_SIMPLIFY)
    if b"'" in simple:
        for short, full in _CONTRACTIONS:
            simple = simple.replace(short, full)
    simple = simple.replace(b".", b" . ").replace(b"cannot", b"can not")
    return b" . %b . " % simple


class Phrases:
    """Patterns of whole words, to match against simplified text.

    In a pattern, `~` stands for up to three words of the same sentence. RE2 runs them all as one
    automaton, so the time depends on the text alone.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._set = re2.Set.SearchSet()
        for pattern in patterns:
            # Matching any run of spaces is free, where squeezing the text's is not.
            gapped = pattern.replace("~ ", r"(?:\w+ ){0,3}").replace(" ", " +")
            self._set.Add(f" (?:{gapped}) ".encode())
        self._set.Compile()

    def found_in(self, simple: bytes) -> list[int]:
        """The places, in the list of patterns, of those that match."""
        return self._set.Match(simple) or []
