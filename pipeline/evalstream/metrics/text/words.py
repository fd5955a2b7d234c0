"""Splitting text into words. Everything here takes time linear in the text."""

import codecs
import string
import unicodedata
from functools import lru_cache

_LETTERS_ONLY = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters else ord(" ") for byte in range(128)
) + bytes(range(128, 256))
# Characters that writers use in place of one another.
_PLAIN = {
    "’": "'",
    "‘": "'",
    "“": '"',
    "”": '"',
    "ß": "ss",
    "ø": "o",
    "ł": "l",
    "æ": "ae",
    "œ": "oe",
    "ё": "е",
    **dict.fromkeys("أإآ", "\N{ARABIC LETTER ALEF}"),
    "\N{ARABIC TATWEEL}": "",
    "\N{DEVANAGARI SIGN CANDRABINDU}": "\N{DEVANAGARI SIGN ANUSVARA}",
    "\N{DEVANAGARI SIGN VIRAMA}": "\N{DEVANAGARI SIGN VIRAMA}",
}


def word_set(listed: str) -> frozenset[str]:
    """A word list that is written as text, to keep it compact."""
    return frozenset(listed.split())


def fold(text: str) -> str:
    """The text without accents, typographic quotes, or any other symbol outside ASCII."""
    if text.isascii():
        return text
    # The encoder finds what isn't ASCII much faster than a pattern does.
    return text.encode("ascii", _FOLD).decode()


def _fold_run(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    # One character at a time: normalising a long run of combining marks is quadratic.
    return "".join(map(_plain, error.object[error.start : error.end])).encode(), error.end


_FOLD = "evalstream.fold"
codecs.register_error(_FOLD, _fold_run)


@lru_cache(maxsize=8192)
def _plain(character: str) -> str:
    if (plain := _PLAIN.get(character.lower())) is not None:
        return plain
    if unicodedata.combining(character) or character in "\u00ad\u200c\u200d":
        return ""  # Accents, soft hyphens and joiners stand inside a word.
    if character.isdecimal():
        return str(int(character))
    if "\u0900" <= character <= "\u097f" and character not in "।॥":
        # A vowel sign is part of its word. The dot under a letter is often left out.
        return unicodedata.normalize("NFD", character)[0]
    if not character.isalnum():
        return " "
    base = unicodedata.normalize("NFKD", character)
    return base.encode("ascii", "ignore").decode() if base[0].isascii() else character.lower()


def words(text: str) -> list[str]:
    """The runs of letters, folded and in lower case."""
    return letters(text).split()


def letters(text: str) -> str:
    """The text folded and in lower case, with a space for all that is no letter."""
    return fold(text).encode().translate(_LETTERS_ONLY).decode()


def lower_in_place(text: str) -> str:
    """In lower case, with each character where it was. Only İ would become longer."""
    return text.replace("İ", "I").lower()
