"""Whether the answer says what the reference says."""

import re
from collections.abc import Iterator
from typing import Any

from evalstream.metrics.base import Metric
from evalstream.metrics.text.amounts import Amount, Reading
from evalstream.metrics.text.language import is_plainly_english
from evalstream.metrics.text.signs import MINUS
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary, shared_vocabulary
from evalstream.metrics.text.words import fold
from evalstream.model.evidence import MAX_EVIDENCE, Evidence, evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# Slashes that don't separate answers: in links, paths, dates, fractions, units, rates such as
# "$25/user" and "5 mg/dL", versions such as "HTTP/2", and "N/A".
_OWN_SLASH = re.compile(
    r"://\S*|\b\d{4}/\d\d?/\d\d?\b|(?<![\d.,])\b(\d\d?)/(?!\1\b)\d\d?(?:/\d{2,4})?\b(?![.,]\d)"
    r"|/(?:s|sec|h|hr|hour|min|day|week|month|year|kg|or)\b|^/\S*|\b[A-Z]/[A-Z]\b"
    r"|\b(?:HTTPS?|SPDY|TLS|SSL|SIP|OS|PS)/\d\b"
    r"|[$€£](?!0/)\d[\d.,]{0,20}[kKmM]?/(?=[a-z])(?![^/]{1,40} (?:dollar|euro|pound))"
    r"|\d ?(?:[kmµunc]?(?:g|m|l|mol)|mcg|lbs?|oz|ft|mi|k?cal)"
    r"/(?:[kmdc]?[gmlL]|mol|gal|lb|oz|ft|in|d)\b"
)
_LETTER = re.compile(r"[A-Z][+#-]{0,2}")
_LATIN = "0-9A-Za-zÀ-ɏ"
_ASIDE = re.compile(r"\([^()]*\)")
_STOP_OR_NUMBER = re.compile(r"(\d+|[,.;:!?，。、；،।])")
_OPENING_WORD = re.compile(r"\W{0,4}([^\s,.!;:—–，。、！،।]{1,8})\s{0,2}(?:[,.!;:—–，。、！،।]|$)")
_ACRONYM = re.compile(r"\b(?:[A-Z]\.?){2,6}(?!\w)")
_FOOTNOTE_MARKS = ("1", "2", "3", "12", "123")
_OPENING = 300
_MAX_ALTERNATIVES = 500
_FOUND = 0.5
_SHORT = 6
"""Terms in a reference that is a name, date or phrase, and not an explanation."""


class Correctness(Metric):
    """The answer contains the reference answer, or one of its alternatives."""

    needs = ("answer", "text", "reference")
    revision = 3
    instant = True

    def __init__(self, *, separator: str | None = "/", **options: Any) -> None:
        super().__init__(**options)
        self.separator = separator or None

    def yardstick(self) -> object:
        return self.separator

    async def score(self, turn: Turn) -> Score:
        reference = turn.ground_truth_assistant
        # A short reference tells little of its language, and takes long to tell it.
        english = _is_title(reference) and is_plainly_english(turn.assistant)
        vocabulary, same_language = shared_vocabulary(
            turn.assistant, "" if english else reference, turn.language
        )
        if vocabulary is None:
            return Score.skipped("unsupported_language")
        answer = _ReadAnswer(turn, vocabulary)
        value, start, best = max(
            (answer.match(text), -start, text) for start, text in self._alternatives(reference)
        )
        value = round(value, 4)
        if (
            not same_language
            and value < _FOUND
            and not (vocabulary.code == "en" and _is_title(best))
        ):
            # The answer may say the same in its own language.
            return Score.skipped("unsupported_language")
        if self.passes(value):
            return Score.ok(value)
        reason = "The answer doesn't say what the reference says."
        return Score.ok(value, reason, evidence=answer.differences(best, -start))

    def _alternatives(self, reference: str) -> list[tuple[int, str]]:
        """Each after where it starts in the reference."""
        if self.separator is None or (self.separator == "/" and _is_prose(reference)):
            return [(0, reference)]
        text = reference
        if self.separator == "/":
            text = _OWN_SLASH.sub(lambda own: own[0].replace("/", "\0"), reference)
        found, start = [], 0
        for part in text.split(self.separator, _MAX_ALTERNATIVES)[:_MAX_ALTERNATIVES]:
            if part.strip():
                found.append((start, reference[start : start + len(part)]))
            start += len(part) + len(self.separator)
        return found or [(0, reference)]


def _is_title(reference: str) -> bool:
    """In English traffic, a few foreign words are a name, such as "La Vie en rose"."""
    return reference.count(" ") < _SHORT and fold(reference).isascii()


def _is_prose(reference: str) -> bool:
    """Sentences, in which a slash joins two words and splits nothing."""
    per_part = reference.count(" ") / (reference.count("/") + 1)
    ending = reference.rstrip()[-1:]
    return per_part >= 10 or (per_part >= 2 and ending in ".!।") or ending in "。！"


class _ReadAnswer:
    """An answer, read once and then matched against each alternative."""

    def __init__(self, turn: Turn, vocabulary: Vocabulary) -> None:
        text, self._vocabulary = turn.assistant, vocabulary
        self._terms = Terms(text, vocabulary)
        self._asked = Terms(turn.query, vocabulary)
        self._passage = Passage(text, self._asked)
        self._own = self._asked.lacks(_content(self._passage, vocabulary))
        self._amounts: set[Term] = {term for term in self._own if isinstance(term, Amount)}
        self._opening = Terms(text[:_OPENING], vocabulary) if len(text) > _OPENING else self._terms
        self._unspaced = "".join(fold(text[: 5 * _OPENING]).lower().replace("-", "").split())
        self._acronyms = {found.replace(".", "").lower() for found in _ACRONYM.findall(text)}
        self._denied = Terms(" ".join(_denied(self._terms)), vocabulary)
        self._polarity = self._polarity_of(text)
        self._negatives = _negatives(self._passage)

    def match(self, reference: str) -> float:
        if _LETTER.fullmatch(letter := reference.strip()):
            # An option, a grade or "C++". In lower case, "a" and "i" are words.
            whole = (
                rf"(?<![{_LATIN}])(?<![{_LATIN}]['’]){re.escape(letter)}(?![{_LATIN}+#]|-(?!\w))"
            )
            text = self._terms.text
            return float(
                bool(re.search(whole, text if letter in "AI" and len(text) > 3 else text.upper()))
            )
        value = self._overlap(reference)
        if "(" in reference and (bare := _ASIDE.sub(" ", reference)).strip():
            value = max(value, self._overlap(bare))
        if self._polarity and (expected := self._polarity_of(reference)):
            return (0.3 + 0.7 * value) if expected == self._polarity else 0.2 * value
        return value

    def differences(self, reference: str, offset: int) -> list[Evidence]:
        """The answer's amounts that stand in for the reference's, and the terms that it lacks."""
        passage = Passage(reference, self._terms)
        missing = self._terms.lacks(self._expected(passage))
        wrong: set[Term] = set()
        if any(isinstance(term, Amount) for term in missing):
            wrong = Terms(reference, self._vocabulary).lacks(self._amounts)
        ours = ((start, end, "contradicted") for start, end, _ in self._passage.spans(wrong))
        theirs = ((offset + a, offset + b, "missing") for a, b, _ in passage.spans(missing))
        found = evidence(ours)[: MAX_EVIDENCE // 2] + evidence(theirs, "reference")
        return found[:MAX_EVIDENCE]

    def _expected(self, reference: Passage) -> set[Term]:
        return _content(reference, self._vocabulary) or set(reference.words)

    def _overlap(self, reference: str) -> float:
        if reference.strip() == self._terms.text.strip():
            return 1.0
        passage = Passage(reference, self._terms)
        expected = self._expected(passage)
        if not expected:
            # A Japanese word that is all in kana looks like an ending, and is no term.
            plain = "".join(fold(reference).split())
            return float(plain.isalpha() and plain in self._unspaced)
        # Repeating the question proves little.
        news = self._asked.lacks(expected) or expected
        missing = self._terms.lacks(expected)
        if missing and self._is_respelled(passage):
            return 0.85
        weights = {term: _weight(term) if term in news else 0.15 for term in expected}
        lost = sum(weights[term] * (1 - self._resemblance(term)) for term in missing)
        recall = max(0.0, 1 - lost / sum(weights.values()))
        # Two right explanations share about half of their words; two right names, nearly all.
        value: float = recall ** (0.7 if len(expected) > _SHORT else 1.3)
        lost_number = any(isinstance(t, Amount) and not self._resemblance(t) for t in missing)
        found = _values(expected - missing)
        wrong_sign = self._negatives & found != _negatives(passage) & found
        terms = Terms(reference, self._vocabulary)
        if len(expected) > _SHORT:
            # An explanation may leave a figure out, but not give another in its place.
            return value * (
                0.5 if wrong_sign or (lost_number and terms.lacks(self._amounts)) else 1
            )
        if wrong_sign or (lost_number and self._amounts):
            value *= 0.4
        return self._as_short_answer(value, terms, news, missing)

    def _as_short_answer(
        self, value: float, reference: Terms, news: set[Term], missing: set[Term]
    ) -> float:
        found = news - missing
        partial = found and len(self._own) < len(news) and not _values(missing)
        if partial and self._own and not reference.lacks(self._own):
            return max(value, 0.6)  # A part of the reference and nothing else, such as a surname.
        if found and found == self._opening.lacks(found):
            value *= 0.75  # Mentioned in passing.
        if not self._denied.lacks(news) and self._vocabulary.negations.isdisjoint(reference.words):
            value *= 0.4
        # The more an answer says, the less a match or a miss tells.
        rest = max(0, len(self._own) - len(found))
        doubt = 0.1 * rest / (rest + 10)
        # A common word has synonyms, which a name or a number lacks.
        common = reference.text.islower() and not _values(news)
        return value * (1 - doubt) + (1 - value) * (0.05 + 2 * doubt if common else doubt)

    def _is_respelled(self, reference: Passage) -> bool:
        """Whether the answer has the reference as one word, or as its initials."""
        if len(reference.words) < 2 or reference.amounts:
            return False
        function_words = self._vocabulary.function_words
        initials = "".join(word[0] for word in reference.words if word not in function_words)
        return "".join(reference.words) in self._terms.distinct or initials in self._acronyms

    def _resemblance(self, term: Term) -> float:
        """Credit for a missing term that may be there, misspelt or run into its neighbour."""
        if isinstance(term, str):
            return 0.5 if len(term) >= 5 and term[:-1] in self._unspaced else 0.0
        year = term.readings[0].value
        if year not in range(1000, 2100):
            return 0.0
        # A footnote mark that has lost its formatting: "in 20171."
        marked: set[Term] = {
            Amount((Reading(int(f"{year:.0f}{mark}")),)) for mark in _FOOTNOTE_MARKS
        }
        return 0.5 if self._terms.lacks(marked) != marked else 0.0

    def _polarity_of(self, text: str) -> str | None:
        """Whether a text opens with a yes or a no."""
        match = _OPENING_WORD.match(text)
        word = fold(match[1]).lower() if match else ""
        return (
            "yes" if word in self._vocabulary.yes else "no" if word in self._vocabulary.no else None
        )


def _content(passage: Passage, vocabulary: Vocabulary) -> set[Term]:
    """A text's terms. Unlike a claim's, they include light words, and small numbers in words."""
    said = set(passage.words)
    content: set[Term] = {*(said - vocabulary.no_content)}
    for start, end, amount in passage.amounts:
        # "Una" is mostly an article, and the "four" in 四川 is part of a name.
        written = vocabulary.words(passage.text[start:end])[:1] if amount.loose else []
        if said.issuperset(written) and vocabulary.function_words.isdisjoint(written):
            content.add(amount)
    return content


def _weight(term: Term) -> float:
    if isinstance(term, Amount):
        return 1.5
    # One Chinese or Japanese character is often only a suffix, as the "city" in 北京市.
    return 0.5 if len(term) == 1 and not term.isascii() else 1.0


def _values(terms: set[Term]) -> set[float]:
    return {term.readings[0].value for term in terms if isinstance(term, Amount)}


def _negatives(passage: Passage) -> set[float]:
    """The values of a text's amounts that have a minus sign."""
    signs = {sign.end() for sign in MINUS.finditer(passage.text)}
    return _values({amount for start, _, amount in passage.amounts if start in signs})


def _denied(answer: Terms) -> Iterator[str]:
    """The word or number that each negation denies: "Paris" in "not in Paris"."""
    vocabulary = answer.vocabulary
    if vocabulary.rejections.isdisjoint(answer.distinct):
        return
    pieces = _STOP_OR_NUMBER.split(answer.text)
    # Every second piece is a number or a stop, and stays as it is.
    said = [
        w for n, piece in enumerate(pieces) for w in ([piece] if n % 2 else vocabulary.words(piece))
    ]
    if vocabulary.negation_follows:
        said.reverse()
    for place, word in enumerate(said):
        if word in vocabulary.rejections:
            near = said[place + 1 : place + 4]
            yield next((other for other in near if other not in vocabulary.function_words), "")
