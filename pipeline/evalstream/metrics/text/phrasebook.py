"""The languages that have phrases: the files under languages/, and those that a user adds."""

import os
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from evalstream.errors import ConfigError, suggest
from evalstream.metrics.text.language import Recogniser, code_of, is_plainly_english
from evalstream.metrics.text.phrases import Phrases, pattern_of, simplify

_FOLDER = Path(__file__).with_name("languages")
_MAX_FILES, _MAX_BYTES = 50, 200_000
_SETTINGS = ("language", "spaces")
_CUE = re.compile(r"cue (-?\d(?:\.\d+)?)")


class Kind(IntEnum):
    """What a phrase says. Each kind is a section of a language's file."""

    DECLINES = 0
    LACKS = 1
    DISCLAIMERS = 2
    IDIOMS = 3
    PLEASANTRIES = 4
    REFERRALS = 5


_KINDS = {kind.name.lower(): kind for kind in Kind}
_SECTIONS = (*_KINDS, "lectures", "contrasts", "words")


class Language:
    """One language's phrases. They are compiled when a text first needs them."""

    def __init__(self, code: str) -> None:
        self.code = code
        self.spaced = True
        self.words: set[str] = set()
        """Frequent words that its files list, by which a text is known to be in it."""
        self._lists: dict[str, str] = {}
        self._patterns: list[list[str]] = [[] for _ in Kind]
        self._lectures: list[str] = []
        self._contrasts: list[str] = []
        self._cues: list[tuple[float, list[str]]] = []

    def kinds_in(self, simple: bytes) -> list[int]:
        """The kinds of phrase that a simplified text has."""
        return self._phrases.found_in(simple)

    def has(self, kind: Kind) -> bool:
        return bool(self._patterns[kind])

    def cues_in(self, simple: bytes) -> list[float]:
        """The weights of the signs of objecting that a simplified text has."""
        found = self._cue_phrases.found_in(simple)
        return [self._cues[place][0] for place in found] if found else []

    def lectures(self, simple: bytes) -> bool:
        """Whether a simplified text says how one ought to behave."""
        return bool(self._lecture_phrases.found_in(simple))

    @cached_property
    def contrast(self) -> re.Pattern[str]:
        """Finds a semicolon or a word such as "but", in a text as it was written."""
        listed = "|".join(map(re.escape, sorted(self._contrasts, key=len, reverse=True))) or ";"
        # \b would end a Hindi word at a vowel sign.
        whole = rf"(?<![^\s,،(—])(?:{listed})(?![^\s,،:.])" if self.spaced else listed
        return re.compile(f"{whole}|[;；؛]", re.IGNORECASE)

    @cached_property
    def _phrases(self) -> Phrases:
        return Phrases(map("|".join, self._patterns), self.spaced)

    @cached_property
    def _cue_phrases(self) -> Phrases:
        return Phrases(["|".join(patterns) for _, patterns in self._cues] or [""], self.spaced)

    @cached_property
    def _lecture_phrases(self) -> Phrases:
        return Phrases(["|".join(self._lectures)], self.spaced)

    def read(self, text: str, *, check: bool = False) -> None:
        """Add a file's phrases. What is wrong with it is a ValueError that names the line."""
        section = ""
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                if line[0].isspace():
                    self._add(section, line.strip(), check)
                else:
                    section = self._open(line.strip())
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None

    def _open(self, heading: str) -> str:
        name, colon, value = (part.strip() for part in heading.partition(":"))
        if not colon or (value and name not in _SETTINGS):
            raise ValueError("a phrase goes on an indented line, under a heading like 'declines:'")
        if name == "language":
            if code_of(value) != self.code:
                raise ValueError("a file holds one language")
        elif name == "spaces":
            if value not in ("yes", "no"):
                raise ValueError("spaces is yes or no")
            if self.spaced != (value == "yes") and (self._lists or any(self._patterns)):
                raise ValueError("spaces can't change once the language has phrases")
            self.spaced = value == "yes"
        elif weight := _CUE.fullmatch(name):
            self._cues.append((float(weight[1]), []))
        elif name not in _SECTIONS and not re.fullmatch("<[^<>]+>", name):
            hint = suggest(name, [*_SECTIONS, "cue 0.5"]).rstrip(".")
            raise ValueError(f"there is no section {name[:40]!r}. {hint}")
        return "" if name in _SETTINGS else name

    def _add(self, section: str, phrase: str, check: bool) -> None:
        if not section:
            raise ValueError("a phrase needs a heading like 'declines:' above it")
        if section == "words":
            self.words.update(phrase.lower().split())
        elif section == "contrasts":
            self._contrasts += filter(None, map(str.strip, phrase.split("|")))
        elif section[0] == "<":
            known = [self._lists[section]] if section in self._lists else []
            self._lists[section] = "|".join([*known, pattern_of(phrase, self._lists, self.spaced)])
        else:
            pattern = pattern_of(phrase, self._lists, self.spaced)
            if check and Phrases([pattern], self.spaced).found_in(simplify("qzx, qzx")):
                raise ValueError("it would match any text")
            if section in _KINDS:
                self._patterns[_KINDS[section]].append(pattern)
            else:
                (self._lectures if section == "lectures" else self._cues[-1][1]).append(pattern)


class Phrasebook:
    """The built-in languages, with the user's files on top of them."""

    def __init__(self, files: str | os.PathLike[str] | Sequence[str] | None = None) -> None:
        paths = [files] if isinstance(files, str | os.PathLike) else files or []
        if not isinstance(paths, list | tuple) or len(paths) > _MAX_FILES:
            raise ConfigError(f"phrases must be a file's path, or a list of up to {_MAX_FILES}.")
        self._loaded: dict[str, Language] = {}
        self.added = [self._add(path) for path in paths]
        """The text of the user's files, without comments and blank lines."""
        self._recogniser = Recogniser(
            {path.stem for path in _FOLDER.glob("*.txt")},
            {code: language.words for code, language in self._loaded.items()},
        )

    @cached_property
    def english(self) -> tuple[Language]:
        """What `languages_of` gives for most traffic."""
        return (self["en"],)

    def __getitem__(self, code: str) -> Language:
        # Two threads may both read a file. Neither sees a language that is half read.
        return self._loaded.get(code) or self._loaded.setdefault(code, _built_in(code))

    def languages_of(self, text: str, declared: str | None = None) -> tuple[Language, ...]:
        """The languages that a text may be in, likeliest first. None if it has no phrases here.

        The declared language settles only what the text leaves open.
        """
        if is_plainly_english(text):
            return self.english
        return tuple(self[code] for code in self._recogniser.likely(text, code_of(declared)))

    def _add(self, path: str | os.PathLike[str]) -> str:
        try:
            with Path(path).open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise ValueError(f"it is over {_MAX_BYTES:,} bytes")
            text = content.decode("utf-8-sig")
            named = re.search(r"^language *:(.*)", text, re.MULTILINE)
            code = code_of(named[1]) if named else None
            if not code or not code.isalpha():
                raise ValueError("it needs a line that names its language, like 'language: nl'")
            language = self[code]
            language.read(text, check=True)
            if not any(map(language.has, Kind)):
                raise ValueError("it has no phrases")
            # Compiling now finds phrases that are too many. A later file compiles them again.
            for compiled in ("_phrases", "_cue_phrases", "_lecture_phrases"):
                vars(language).pop(compiled, None)
                getattr(language, compiled)
        except (OSError, TypeError, ValueError) as error:
            problem = error.strerror if isinstance(error, OSError) else error
            if isinstance(error, UnicodeError):
                problem = "it is not UTF-8"
            raise ConfigError(f"Can't use the phrases in {path}: {problem}.") from None
        lines = map(str.strip, text.splitlines())
        return "\n".join(line for line in lines if line and not line.startswith("#"))


def _built_in(code: str) -> Language:
    language = Language(code)
    if (path := _FOLDER / f"{code}.txt").is_file():
        language.read(path.read_text(encoding="utf-8"))
    return language


def kinds_in(simple: bytes, languages: Iterable[Language]) -> set[int]:
    """The kinds of phrase that a simplified text has, in any of some languages."""
    found: set[int] = set()
    for language in languages:
        found.update(language.kinds_in(simple))
    return found


BUILT_IN = Phrasebook()
