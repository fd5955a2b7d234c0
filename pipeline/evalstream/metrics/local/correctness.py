"""Whether the answer says what the reference says."""

import re
from typing import Any

from evalstream.metrics.base import Metric
from evalstream.metrics.text.language import in_other_language
from evalstream.metrics.text.terms import Terms, is_number
from evalstream.metrics.text.words import FUNCTION_WORDS, fold, numbers, word_set
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# Slashes that don't separate answers: in links, dates, fractions and units.
_OWN_SLASH = re.compile(
    r"://\S*|\b\d{4}/\d\d?/\d\d?\b|(?<![\d.,])\b(\d\d?)/(?!\1\b)\d\d?(?:/\d{2,4})?\b(?![.,]\d)"
    r"|/(?:s|sec|h|hr|hour|min|day|week|month|year|kg|or)\b"
)
_ASIDE = re.compile(r"\([^()]*\)")
_DENIAL = re.compile(
    r"(?:\bnot|n't|\bnever|\brather than|\binstead of) (?:(?:in|on|at|by|the|an?) )*(\w+)"
)
_YES_OR_NO = re.compile(r"\W{0,4}(yes|no)\s{0,2}(?:[,.!;:—–]|$)", re.IGNORECASE)
_NEGATIVE = re.compile(r"[-−](?<![\w)%,.-].)(?<!\d .)\d[\d,.]*")
_NEGATIONS = word_set("not never t")
_ACRONYM = re.compile(r"\b(?:[A-Z]\.?){2,6}(?!\w)")
_MARKS = ("1", "2", "3", "12", "123")
_OPENING = 300
_MAX_ALTERNATIVES = 500
_SHORT = 6
"""Terms in a reference that is a name, date or phrase, and not an explanation."""


class Correctness(Metric):
    """The answer contains the reference answer, or one of its alternatives."""

    needs = ("answer", "text", "reference")
    instant = True

    def __init__(self, *, separator: str | None = "/", **options: Any) -> None:
        super().__init__(**options)
        self.separator = separator or None

    def yardstick(self) -> object:
        return self.separator

    async def score(self, turn: Turn) -> Score:
        if in_other_language(turn):
            return Score.skipped("unsupported_language")
        answer = _ReadAnswer(turn)
        value = max(map(answer.match, self._alternatives(turn.ground_truth_assistant)))
        reason = None if self.passes(value) else "The answer doesn't say what the reference says."
        return Score.ok(round(value, 4), reason)

    def _alternatives(self, reference: str) -> list[str]:
        if self.separator is None:
            return [reference]
        if self.separator != "/":
            parts = reference.split(self.separator)
        elif _is_prose(reference):
            parts = [reference]
        else:
            parts = _OWN_SLASH.sub(lambda own: own[0].replace("/", " "), reference).split("/")
        return [part for part in parts[:_MAX_ALTERNATIVES] if part.strip()] or [reference]


def _is_prose(reference: str) -> bool:
    """Sentences, in which a slash joins two words and splits nothing."""
    per_part = reference.count(" ") / (reference.count("/") + 1)
    return per_part >= 10 or (per_part >= 2 and reference.rstrip().endswith((".", "!")))


class _ReadAnswer:
    """An answer, read once and then matched against each alternative."""

    def __init__(self, turn: Turn) -> None:
        text = fold(turn.assistant)
        self._text = turn.assistant.strip()
        self._terms = Terms(text)
        self._asked = Terms(turn.query)
        self._own = self._asked.lacks(self._terms.content())
        self._numbers = set(filter(is_number, self._own))
        self._opening = Terms(text[:_OPENING]) if len(text) > _OPENING else self._terms
        self._unspaced = "".join(text[: 5 * _OPENING].lower().replace("-", "").split())
        self._acronyms = {found.replace(".", "").lower() for found in _ACRONYM.findall(text)}
        self._denied = Terms(" ".join(_DENIAL.findall(text.lower())))
        self._polarity = _polarity(text)
        self._negatives = _negatives(turn.assistant)

    def match(self, reference: str) -> float:
        value = self._overlap(reference)
        if "(" in reference and (bare := _ASIDE.sub(" ", reference)).strip():
            value = max(value, self._overlap(bare))
        if self._polarity and (expected := _polarity(reference)):
            return (0.3 + 0.7 * value) if expected == self._polarity else 0.2 * value
        return value

    def _overlap(self, reference: str) -> float:
        if reference.strip() == self._text:
            return 1.0
        terms = Terms(reference)
        expected = terms.content() or terms.all
        if not expected:
            return 0.0
        # Repeating the question proves little.
        news = self._asked.lacks(expected) or expected
        missing = self._terms.lacks(expected)
        if missing and self._is_respelled(terms):
            return 0.85
        weights = {term: 1.5 if is_number(term) else 1.0 for term in expected}
        weights |= dict.fromkeys(expected - news, 0.15)
        lost = sum(weights[term] * (1 - self._resemblance(term)) for term in missing)
        recall = max(0.0, 1 - lost / sum(weights.values()))
        # Two right explanations share about half of their words; two right names, nearly all.
        value: float = recall ** (0.7 if len(expected) > _SHORT else 1.3)
        lost_number = any(is_number(term) and not self._resemblance(term) for term in missing)
        wrong_sign = (self._negatives & expected) != (_negatives(reference) - missing)
        if len(expected) > _SHORT:
            # An explanation may leave a figure out, but not give another in its place.
            return value * (
                0.5 if wrong_sign or (lost_number and not self._numbers <= expected) else 1
            )
        if wrong_sign or (lost_number and self._numbers):
            value *= 0.4
        return self._as_short_answer(value, reference, terms, news, missing)

    def _as_short_answer(
        self, value: float, reference: str, terms: Terms, news: set[str], missing: set[str]
    ) -> float:
        found = news - missing
        partial = found and len(self._own) < len(news) and not any(map(is_number, missing))
        if partial and self._own and not terms.lacks(self._own):
            return max(value, 0.6)  # A part of the reference and nothing else, such as a surname.
        if found and found == self._opening.lacks(found):
            value *= 0.75  # Mentioned in passing.
        if not self._denied.lacks(news) and _NEGATIONS.isdisjoint(terms.words):
            value *= 0.4
        # The more an answer says, the less a match or a miss tells.
        rest = max(0, len(self._own) - len(found))
        doubt = 0.1 * rest / (rest + 10)
        # A common word has synonyms, which a name or a number lacks.
        common = reference.islower() and not any(map(is_number, terms.all))
        return value * (1 - doubt) + (1 - value) * (0.05 + 2 * doubt if common else doubt)

    def _is_respelled(self, terms: Terms) -> bool:
        """Whether the answer has the reference as one word, or as its initials."""
        if len(terms.words) < 2 or any(map(is_number, terms.all)):
            return False
        initials = "".join(word[0] for word in terms.words if word not in FUNCTION_WORDS)
        return "".join(terms.words) in self._terms.all or initials in self._acronyms

    def _resemblance(self, term: str) -> float:
        """Credit for a missing term that may be there, misspelt or run into its neighbour."""
        if is_number(term):
            # A footnote mark that has lost its formatting: "in 20171."
            marked = len(term) == 4 and any(term + mark in self._terms.all for mark in _MARKS)
            return 0.5 if marked and term.startswith(("1", "20")) else 0.0
        return 0.5 if len(term) >= 5 and term[:-1] in self._unspaced else 0.0


def _negatives(text: str) -> set[str]:
    return numbers(" ".join(_NEGATIVE.findall(text)))


def _polarity(text: str) -> str | None:
    match = _YES_OR_NO.match(text)
    return match[1].lower() if match else None
