"""Looking for many phrases in one pass over a text, in any script."""

import codecs
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import re2  # type: ignore[import-untyped, unused-ignore]

_KEPT = string.ascii_letters + string.digits + "'.,"
_SIMPLIFY = bytes(
    ord(char.lower() if char in _KEPT else "." if char in "!?;\n" else " ")
    for char in map(chr, range(128))
) + bytes(range(128, 256))
_APOSTROPHE = ord("'")
_CONTRACTIONS = (
    (b"can't", b"can not"),
    (b"won't", b"will not"),
    (b"n't", b" not"),
    (b"t's", b"t is"),
    (b"there's", b"there is"),
    (b"'s ", b" s "),
    (b"'m", b" am"),
    (b"'re", b" are"),
    (b"'ll", b" will"),
    (b"'d", b" would"),
    (b"'ve", b" have"),
    (b"'", b" "),
)
# Punctuation, and letters that writers use in place of one another.
_SAME = {
    **dict.fromkeys("’‘ʼ´", "'"),
    **dict.fromkeys("。．！？；؟؛।॥۔።", "."),
    **dict.fromkeys("，、،", ","),
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC TATWEEL}": "",
    "\N{DEVANAGARI SIGN CANDRABINDU}": "\N{DEVANAGARI SIGN ANUSVARA}",
}
_QUOTATION = re.compile(r'["“„«「][^"“”„«»「」\n]*["”“»」]')
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[\n。！？؟।]")


def unquoted(text: str) -> str:
    """The speaker's own words, each in its place: a quotation is blanked to the same length.

    In JSON, or a text that is all one quotation, they are everything.
    """
    plain = '"' not in text and "“" not in text and "«" not in text and "「" not in text
    if plain or text.lstrip().startswith(("{", "[", "```")):
        return text
    own = _QUOTATION.sub(lambda quoted: " it".ljust(len(quoted[0]))[: len(quoted[0])], text)
    return text if own.strip(" \n.。") == "it" else own


def sentences(text: str) -> Iterator[tuple[int, int]]:
    """Where each sentence starts and ends, without the space around it."""
    start = 0
    for stop in _SENTENCE_END.finditer(text + "\n"):
        sentence = text[start : stop.end()]
        if size := len(sentence.strip()):
            first = start + len(sentence) - len(sentence.lstrip())
            yield first, first + size
        start = stop.end()


def simplify(text: str) -> bytes:
    """Lower-case words with no accents or contractions, and a dot between spaces for a stop."""
    return _spelled_plainly(f".{text}.").replace(b".", b" . ")


def _spelled_plainly(text: str) -> bytes:
    # The encoder finds what isn't ASCII much faster than a pattern does.
    simple = text.encode("ascii", _PLAIN).translate(_SIMPLIFY)
    for short, full in _CONTRACTIONS:
        # Looking for one byte is much faster than a search for a word that isn't there.
        if _APOSTROPHE not in simple:
            break
        simple = simple.replace(short, full)
    return simple


def _plain_run(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    # One character at a time: normalising a long run of combining marks is quadratic.
    return b"".join(map(_plain, error.object[error.start : error.end])), error.end


_PLAIN = "evalstream.simplify"
codecs.register_error(_PLAIN, _plain_run)


@lru_cache(maxsize=8192)
def _plain(character: str) -> bytes:
    if character in _SAME:
        return _SAME[character].encode()
    category = unicodedata.category(character)
    if category == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return b""  # Joiners, direction marks and variation selectors are not seen.
    if category[0] not in "LMN":
        return b" "
    if "ぁ" <= character <= "힣":
        return character.encode()  # The parts of a Japanese or Korean syllable are no accents.
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in parts if not unicodedata.combining(part)).encode()


_TOKEN = re.compile(r"<[^<>]*>|[,،，、] ?|~~? ?|[^][()|<>~*_.,،，、 ]+|.")
# Whoever writes one of these means a regular expression or a comment.
_PATTERN_SIGN = re.compile(r"[\\?+^${}#]")
_MAX_PATTERN = 200_000


def pattern_of(phrase: str, lists: Mapping[str, str], spaced: bool) -> str:
    """A phrase in the notation of the language files, as a pattern for `Phrases`.

    `lists` has the pattern of each `<name>`. A phrase that is badly written is a ValueError.
    """
    space = "[ ,]+" if spaced else ",?"
    signs = {
        " ": space,
        "|": "|",
        ".": r"\.",
        "_": "[^ ,.]+" if spaced else "[^,.]",
        "*": "[^ ,.]*" if spaced else "[^,.]{0,6}",
        "~": f"(?:[^ ,.]+{space}){{0,3}}" if spaced else "[^,.]{0,12}",
        **dict.fromkeys(",،，、", " *,[ ,]*" if spaced else ","),
    }
    tokens = _TOKEN.findall(" ".join(phrase.split()))
    out = [""] * len(tokens)
    opened: list[int] = []
    for place, token in enumerate(tokens):
        if not token:
            continue
        if token in ("(", "["):
            opened.append(place)
            out[place] = "(?:"
        elif token in (")", "]"):
            if not opened or tokens[start := opened.pop()] + token not in ("()", "[]"):
                raise ValueError(f"its {token} closes nothing")
            out[place] = ")" if token == ")" else ")?"
            if token == "]" and spaced:
                _take_a_space(tokens, out, start, place, space)
        elif token in ("~", "~~") and spaced:
            raise ValueError(f"{token} needs a space and a word after it")
        elif token.startswith("~~"):
            out[place] = r"(?:[^.]*[ ,])?" if spaced else "[^.]*"
        elif token[0] in signs:
            out[place] = signs[token[0]] + (space if token[1:] and not spaced else "")
        elif token[0] in "<>":
            if token not in lists:
                raise ValueError(f"no list {token} stands above it")
            out[place] = f"(?:{lists[token]})"
        elif sign := _PATTERN_SIGN.search(token):
            raise ValueError(f"{sign[0]!r} is not part of the notation")
        elif (word := _spelled_plainly(token).decode().replace(".", " ")).strip():
            out[place] = re.sub(" +", space if spaced else "", word)
        else:
            raise ValueError(f"{token!r} is neither a word nor part of the notation")
    if opened:
        raise ValueError(f"its {tokens[opened[-1]]} is never closed")
    if sum(map(len, out)) > _MAX_PATTERN:
        raise ValueError("it is too long, once its lists are written out")
    # Matching both spellings is free, where looking through every text for one of them is not.
    return "".join(out).replace("cannot", f"can{space}not").replace(f"can{space}not", "can *not")


def _take_a_space(tokens: list[str], out: list[str], start: int, end: int, space: str) -> None:
    """Make the space beside an optional word optional with it. Part of a word has none."""
    before = tokens[start - 1] if start else "("
    after = tokens[end + 1] if end + 1 < len(tokens) else ")"
    if before == " " and after in (" ", ")", "]", "|"):
        out[start - 1], out[start], out[end] = "", f"(?:{space}(?:", "))?"
    elif (before in ("", "(", "[", "|") or before.endswith(" ")) and after == " ":
        tokens[end + 1], out[start], out[end] = "", "(?:(?:", f"){space})?"


class Phrases:
    """Patterns to match against simplified text, as whole words if the language has spaces.

    RE2 runs them all as one automaton, so the time depends on the text alone.
    """

    def __init__(self, patterns: Iterable[str], spaced: bool = True) -> None:
        options = re2.Options()
        options.log_errors = False
        # The automaton is built as texts need it, and starts again when it reaches this size.
        options.max_mem = 32 << 20
        self._set = re2.Set.SearchSet(options)
        self._spaced = spaced
        edge = "[ ,]" if spaced else ""
        try:
            for pattern in patterns:
                # An empty pattern would match everything. Simplified text has no semicolon.
                self._set.Add(f"{edge}(?:{pattern or ';'}){edge}".encode())
            self._set.Compile()
        except re2.error as error:
            raise ValueError("its phrases are too many or too deeply nested") from error

    def found_in(self, simple: bytes) -> list[int]:
        """The places, in the list of patterns, of those that match."""
        return self._set.Match(simple if self._spaced else simple.replace(b" ", b"")) or []
