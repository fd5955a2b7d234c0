"""What comparing two texts needs to know of their language: the files under vocabularies/.

A list in those files is words between spaces. `day(s)` stands for "day" and "days", `per_cent`
for "per cent", and in a list that counts, `one/first` gives two words for one number.
"""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from evalstream.metrics.text.language import gives_no_sign
from evalstream.metrics.text.phrasebook import BUILT_IN
from evalstream.metrics.text.stems import Stems
from evalstream.metrics.text.words import fold, words

_FOLDER = Path(__file__).with_name("vocabularies")
_CODES = frozenset(path.stem for path in _FOLDER.glob("??.toml"))
UNSPACED = "々\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Chinese, Japanese and Korean letters, as the inside of a character class."""
_ONE_SCRIPT = re.compile(f"[{UNSPACED}]+|[^{UNSPACED} ]+")
_STRICT_STEM, _LOOSE_STEM = 8, 5
"""How many of their first letters two stems must share."""
_FEW_WORDS, _SAMPLE = 3, 3000
_PROSE = 0.3
"""A share of function words that prose has in its own language, and seldom in another."""
_LETTERS_A_THE = 300
"""English has "the" once in about a hundred characters."""


class Unit(NamedTuple):
    measure: str
    size: float


class Vocabulary:
    """One language. Most attributes are read from the key of the same name."""

    def __init__(self, code: str) -> None:
        common, own = _read("common"), _read(code)
        self.code = code
        self.unspaced: bool = own.get("unspaced", False)
        """Spaces don't show where words end, so texts are compared by pairs of characters."""
        self.compounds: bool = own.get("compounds", False)
        """A word may stand inside a longer one."""
        self.capital_nouns: bool = own.get("capital_nouns", False)
        """A capital letter is no sign of a name."""
        self.negation_follows: bool = own.get("negation_follows", False)
        """A negation stands after the word that it denies."""

        def listed(key: str) -> frozenset[str]:
            return frozenset(fold(word) for word in _forms(own.get(key, "")))

        self.negations = listed("negations")
        self.rejections = listed("rejections") or self.negations
        """Words that set an answer aside, as in "not Paris" and "rather than Paris"."""
        self.absences = listed("absences") | self.negations
        """Words by which a sentence may say that something is not there."""
        self.function_words = listed("function_words") | self.negations
        self.conditions = listed("conditions")
        """Words beside which a negation denies nothing, as in "if not", "not only", "not until"."""
        self.more, self.less = listed("more"), listed("less")
        """Opposites: words for rising, above and after, and for falling, below and before."""
        self.latin = all(map(str.isascii, self.negations))
        self.yes, self.no = listed("yes"), listed("no")
        self.chat = listed("persons") | self.yes
        """Words that an answer has when it chats, and seldom when it reports."""
        self.months = {
            fold(form): number for form, number in _counted(own.get("months", ""), 1, 1).items()
        }
        self.citations = _forms(own["citations"])
        """Words that are followed by a number which only points, as in "passage 2"."""
        self.contrasts = listed("contrasts")
        self.conjunctions = _forms(f"{own.get('conjunctions', '')} {own.get('contrasts', '')}")

        self.decimal_mark: str = own["decimal_mark"]
        """Empty where both the point and the comma are in use."""
        self.ones, self.tens = _counted(own.get("ones", ""), 0, 1), _counted(own.get("tens", ""))
        self.halves = dict.fromkeys(_forms(own.get("halves", "")), 0.5)
        self.ones_first: bool = own.get("ones_first", False)
        """21 is said as "one and twenty"."""
        self.joins_numbers: bool = own.get("joins_numbers", self.unspaced)
        """A number in words has no spaces around its parts, as in "zweihundert"."""
        self.joiners = _forms(own.get("joiners", ""))
        """What may stand inside an amount, as in "treinta y dos" and "un millón de euros"."""
        self.ranges = _forms(own["ranges"])
        """What stands between the ends of a range."""
        self.scales = {
            word: int(size) for size, names in own["scales"].items() for word in _forms(names)
        }
        self.units = {
            word: Unit(*common["measures"][unit])
            for source in (common, own)
            for unit, names in source["units"].items()
            for word in _forms(names)
        }
        self.clock_hours = _forms(f"{common['clock_hours']} {own.get('clock_hours', '')}")
        """The words for hours that may also tell the time of day, as in "17h" and "17 Uhr"."""

        numbers = words(" ".join([*self.ones, *self.tens, *self.halves, *self.scales]))
        self.no_content = self.function_words.union(numbers)
        self.filler = self.no_content.union(
            listed("filler"), listed("light_words"), _forms(common["filler"])
        )
        """What a faithful paraphrase adds: links, hedges, light verbs, and talk of the source."""
        self.stems = Stems(own.get("stemmer"), _STRICT_STEM)
        self.loose_stems = Stems(
            own.get("stemmer"), own.get("stem_length", _LOOSE_STEM), listed("light_words")
        )
        self._glue = self._glue_of(own) if self.unspaced else None

    def _glue_of(self, own: dict[str, Any]) -> re.Pattern[str]:
        """Finds what stands between the words of an unspaced text. Group 1 is a word itself.

        `endings` is a pattern for what is dropped. With `only_endings`, as in Korean, words have
        spaces between them, and nothing else is joined on.
        """
        endings, only_endings = own.get("endings"), own.get("only_endings")
        inside = [] if only_endings else [word for word in self.filler if not word.isascii()]
        known = one_of(word for word in inside if word in self.function_words or len(word) > 1)
        return re.compile(f"({known})|{endings or '(?!)'}")

    def are_opposed(self, ours: set[str], theirs: set[str]) -> bool:
        """Whether one text has a word such as "before" where the other has one such as "after"."""
        own, other = ours - theirs, theirs - ours
        return bool(
            (own & self.more and other & self.less) or (own & self.less and other & self.more)
        )

    def words(self, text: str) -> list[str]:
        """A text's words. In an unspaced language, one of them may be several words in a row."""
        found = words(text)
        if self._glue is None:
            return found
        return _ONE_SCRIPT.findall(" ".join(filter(None, self._glue.split(" ".join(found)))))


@cache
def vocabulary_of(code: str) -> Vocabulary:
    return Vocabulary(code)


def shared_vocabulary(
    answer: str, other: str, declared: str | None
) -> tuple[Vocabulary | None, bool]:
    """The vocabulary to compare two texts in, and whether both seem to be in its language."""
    ours = _codes(answer, declared)
    opening = other[: 3 * _LETTERS_A_THE]
    if ours == ["en"] and _LETTERS_A_THE * opening.count(" the ") >= len(opening):
        return vocabulary_of("en"), True  # Most traffic ends here, cheaply.
    texts = [(answer, ours), (other, _codes(other, declared))]
    if not texts[1][1] and gives_no_sign(answer):
        return None, False  # Like the other text, it is in a language that has no vocabulary.
    # The longer text tells more, so its language is tried first.
    texts.sort(key=lambda entry: len(entry[0]))
    for (text, guesses), (_, codes) in (texts, texts[::-1]):
        if codes and _may_be_in(text, guesses, vocabulary_of(codes[0])):
            return vocabulary_of(codes[0]), True
    return vocabulary_of(ours[0]) if ours else None, False


def _codes(text: str, declared: str | None) -> list[str]:
    """Empty for a language that has phrases and no vocabulary, too."""
    codes = [language.code for language in BUILT_IN.languages_of(text, declared)]
    return codes if _CODES.issuperset(codes) else []


def _may_be_in(text: str, guesses: list[str], vocabulary: Vocabulary) -> bool:
    """Whether a text may be in a vocabulary's language, given the guesses from it alone."""
    if not guesses:
        # A few foreign names can make a text seem to be in a language that has no vocabulary.
        said = words(text[:_SAMPLE])
        return sum(map(vocabulary.function_words.__contains__, said)) > _PROSE * len(said)
    guess = vocabulary_of(guesses[0])
    if guess is vocabulary or not guess.latin:
        return vocabulary.code in guesses
    # A guess goes by a text's opening, where a title in another language can mislead it.
    said = words(text[:_SAMPLE])
    theirs, guessed = (sum(map(v.function_words.__contains__, said)) for v in (vocabulary, guess))
    if guessed or len(said) > _FEW_WORDS:
        if vocabulary.code in guesses:
            return theirs >= max(guessed, 1)
        return theirs > max(guessed, _PROSE * len(said) if vocabulary.latin else 0)
    # A name or a number is in any language that has its script.
    return all(word.isascii() == vocabulary.latin for word in said)


def one_of(options: Iterable[str]) -> str:
    """A pattern for the longest of some words that stands at a place."""
    ordered = sorted(options, key=lambda option: (-len(option), option))
    return f"(?:{'|'.join(map(re.escape, ordered)) or '(?!)'})"


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def _forms(listed: str) -> list[str]:
    found = []
    for entry in listed.replace("/", " ").split():
        word, _, endings = entry.replace("_", " ").removesuffix(")").partition("(")
        found += [word, *(word + ending for ending in endings.split(",") if ending)]
    return found


def _counted(listed: str, start: int = 20, step: int = 10) -> dict[str, int]:
    entries = enumerate(listed.split())
    return {word: start + step * place for place, entry in entries for word in _forms(entry)}
