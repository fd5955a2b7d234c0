"""Splitting text into words and numbers. Everything here takes time linear in the text."""

import codecs
import re
import string
import unicodedata
from functools import lru_cache

_LETTERS_ONLY = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters else ord(" ") for byte in range(128)
) + bytes(range(128, 256))
_DIGITS_ONLY = bytes(byte if chr(byte) in "0123456789,." else ord(" ") for byte in range(256))
# Written as xx* and not x+, a pattern lets the engine skip ahead, which is much faster.
_NUMBER = re.compile(r"[0-9][0-9]*(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")
_ENDINGS = frozenset({"", "s", "e", "es", "ed", "ing", "y", "ies", "ied", "ly"})
_PLAIN = {"’": "'", "‘": "'", "“": '"', "”": '"', "ß": "ss", "ø": "o", "ł": "l", "æ": "ae"}


def word_set(listed: str) -> frozenset[str]:
    """A word list that is written as text, to keep it compact."""
    return frozenset(listed.split())


def _counting(listed: str, start: int, step: int = 1) -> dict[str, str]:
    return {word: str(start + step * place) for place, word in enumerate(listed.split())}


_SPELLED = (
    _counting("zero one two three four five six seven eight nine ten eleven twelve", 0)
    | _counting("thirteen fourteen fifteen sixteen seventeen eighteen nineteen", 13)
    | _counting("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
    | _counting("first second third fourth fifth sixth seventh eighth ninth tenth", 1)
)
NUMBER_WORDS = frozenset(_SPELLED)
_SPELLED_PAIR = re.compile(
    r"\b(twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety) "
    r"(one|two|three|four|five|six|seven|eight|nine)\b"
)

FUNCTION_WORDS = word_set(
    """a about above across after again against all almost along already also although always am
    among an and another any are aren around as at be because been before being below between
    both but by can cannot could couldn d did didn do does doesn doing don down during each
    either else even ever every few for from further had hadn has hasn have haven having he her
    here hers herself him himself his how however i if in into is isn it its itself just ll m
    many may me might more most much must my myself n nd neither no nor not now of off on once
    only onto or other others our ours out over own per rd re s same shall she should shouldn
    since so some st still such t th than that the their theirs them themselves then there these
    they this those though through throughout thus to too toward towards under unless until up
    upon us ve very via was wasn we were weren what when where whether which while who whom whose
    why will with within without would wouldn yes yet you your yours yourself"""
)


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


@lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    if plain := _PLAIN.get(character.lower()):
        return plain
    if unicodedata.combining(character):
        return ""
    if not character.isalnum():
        return " "
    base = unicodedata.normalize("NFKD", character)
    return base.encode("ascii", "ignore").decode() if base[0].isascii() else character.lower()


def words(text: str) -> list[str]:
    """The runs of letters, folded and in lower case."""
    return fold(text).encode().translate(_LETTERS_ONLY).decode().split()


def numbers(text: str) -> set[str]:
    """The numbers written in digits, in one spelling: 1,200.50 is 1200.5 and 07 is 7."""
    found = set()
    # The pattern is slow to pass over letters, so it gets only the runs that may hold a number.
    runs = set(text.encode(errors="replace").translate(_DIGITS_ONLY).split()) - {b".", b","}
    for number in _NUMBER.findall(b" ".join(runs).decode()) if runs else ():
        whole, _, fraction = number.replace(",", "").partition(".")
        found.add(f"{whole.lstrip('0') or 0}.{fraction}".rstrip("0").removesuffix("."))
    return found


def spelled_numbers(said: list[str], distinct: set[str]) -> set[str]:
    """The numbers under a hundred that are written in words, as digits."""
    found: set[str] = set()
    alone = NUMBER_WORDS & distinct
    if not alone:
        return found
    if any(word.endswith("ty") for word in alone):
        text = " ".join(said)
        found = {_SPELLED[tens][0] + _SPELLED[unit] for tens, unit in _SPELLED_PAIR.findall(text)}
        alone = NUMBER_WORDS.intersection(_SPELLED_PAIR.sub("", text).split())
    return found | {_SPELLED[word] for word in alone}


def forms(word: str) -> list[str]:
    """The regular inflections of an English word. Some are not words, which does no harm."""
    root = word
    for size in (3, 2, 1):
        if word[-size:] in _ENDINGS and len(word) - size >= 3:
            root = word[:-size]
            break
    doubled = root + root[-1]
    undoubled = root[:-1] if root[-2:] == root[-1] * 2 else root
    return [*map(root.__add__, _ENDINGS), doubled + "ed", doubled + "ing", undoubled]
