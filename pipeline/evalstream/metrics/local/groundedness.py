"""How much of the answer the context supports.

The steps: find the answer's claims; find their terms that no source has, and those that the
context contradicts; weigh them; and turn the weights into a value.
"""

import math
import re
from collections.abc import Iterator
from functools import cache

from evalstream.metrics.base import Metric
from evalstream.metrics.text.amounts import Amount
from evalstream.metrics.text.claims import claims, has_digit
from evalstream.metrics.text.conflicts import conflicts, miscounted
from evalstream.metrics.text.edits import edited
from evalstream.metrics.text.flags import check_flags
from evalstream.metrics.text.hours import wrong_hours
from evalstream.metrics.text.items import misplaced, subjects
from evalstream.metrics.text.phrasebook import BUILT_IN
from evalstream.metrics.text.records import Records, has_records, read_records
from evalstream.metrics.text.short_forms import spelled_out, with_short_streets
from evalstream.metrics.text.signs import wrong_signs
from evalstream.metrics.text.sources import (
    context_and_results,
    read_context,
    said_before,
    tool_results,
)
from evalstream.metrics.text.statuses import wrong_statuses
from evalstream.metrics.text.sums import worked_out
from evalstream.metrics.text.terms import Passage, Term, Terms
from evalstream.metrics.text.vocabulary import Vocabulary, one_of, shared_vocabulary
from evalstream.model.evidence import evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# What an unsupported term weighs, against a supported term's 1. An ordinary word may be a
# paraphrase; a name hardly is, and an amount or a contradiction can't be. A record has no
# sentences, so an answer from one must bring most of its own words.
_WORD_FOR_RECORD, _ASKED, _WORD, _NAME, _EXACT = 0.2, 0.7, 1.0, 5.0, 20.0
_EVEN_RISK = 2 / 3
"""The risk at which the value is 0.5. It is 0.8, the default threshold, at half of that."""
_FAILING_RISK, _WORDS_RISK = _EVEN_RISK / 2, 0.5
"""The share of ordinary new words can take the risk past the first by at most the second."""
_SHORT_ANSWER, _FEW_TERMS, _LONG_REPORT = 250, 8, 16
_MOSTLY = 0.8
"""The share of shared words that shows two texts to be in one language, whatever they seem."""
_ANNOUNCED_LENGTH = re.compile(r"\b\d{1,3} words(?=[a-z ]{0,12}:)")
_RATING_SCALE = re.compile(r"(?:out of |(?<=\d\.\d)/)(?:5(?:\.0)?|five|10|ten)\b(?![.,]\d)")
_RATES = re.compile(r"\b(?:rat(?:ed|ings?)|stars?|scor(?:e[sd]?|ing)|review\w*)\b", re.IGNORECASE)
_LATER_CAPITAL = re.compile(r"[A-ZÀ-ÞА-ЯЁ](?<=[^\s.:*#>-] .)[^\W\d_]*(?![\w ]{0,30}(?:\*\*|:))")


class Groundedness(Metric):
    """The context supports what the answer says."""

    needs = ("answer", "text", "context")
    threshold = 0.8
    revision = 3
    instant = True

    def lacks(self, turn: Turn) -> str | None:
        code = super().lacks(turn)
        return None if code == "no_context" and turn.agentic and tool_results(turn) else code

    async def score(self, turn: Turn) -> Score:
        context = context_and_results(turn)
        records = read_records(context, ".") if has_records(context) else None
        text = "\n".join(records.lines) if records else context
        vocabulary, same_language = shared_vocabulary(turn.assistant, text, turn.language)
        if vocabulary is None:
            return Score.skipped("unsupported_language")
        if records and vocabulary.decimal_mark == ",":
            text = "\n".join(read_records(context, ",").lines)
        source = read_context(text, vocabulary)
        answer = _Answer(_in_the_records_words(turn.assistant, records), source)
        if not answer.terms:
            return Score.skipped("no_claims")

        lacking = source.lacks(answer.terms)
        if not same_language and not answer.shares_words(lacking):
            # Words can't be compared across languages. A record's amounts can.
            if not records or not answer.keep_only_amounts():
                return Score.skipped("unsupported_language")
            lacking &= answer.terms
        weights = _weigh_unsupported(turn, answer, lacking, records)
        # A long report on a record only seems to copy its fields, which are checked below.
        is_report = records and len(answer.terms) > _LONG_REPORT and _reports(answer, records)
        contradicted = conflicts([] if is_report else answer.claims, source, lacking, set(weights))
        changed = miscounted(answer.claims, source)
        # Only languages that list opposites are lined up. In English it doubled the cost, and
        # found no more failures.
        if vocabulary.more and same_language and not records:
            changed |= edited(answer.claims, source, set(weights))
        if changed:
            answer.add_terms(changed)
            contradicted |= changed
        contradicted |= answer.terms.intersection(wrong_signs(answer.claims, source))
        if records:
            contradicted |= _check_fields(answer, records, source, weights)
        weights |= dict.fromkeys(contradicted, _EXACT)
        value = _value(answer, weights, 0 if records else answer.own_voice(source))

        details: dict[str, object] = {
            "terms": len(answer.terms),
            "unsupported": len(weights),
            "unsupported_numbers": list(map(type, weights)).count(Amount),
        }
        if not self.passes(value):
            details["evidence"] = evidence(answer.spans(weights, contradicted))
        reason = (
            f"The context doesn't support {len(weights)} of the answer's {len(answer.terms)} terms."
        )
        return Score.ok(value, reason if weights else None, **details)


class _Answer:
    """An answer's claims, each with its terms and its place."""

    def __init__(self, text: str, source: Terms) -> None:
        self.vocabulary = vocabulary = source.vocabulary
        self.text = _without_pointers(text, vocabulary) if has_digit(text) else text
        sentences = claims(self.text, [BUILT_IN[vocabulary.code]])
        passages = [Passage(sentence, source) for sentence in sentences]
        self._said: set[Term] = set().union(*[passage.words for passage in passages])
        self.claims = [passage for passage in passages if passage.terms]
        self.terms: set[Term] = set().union(*(claim.terms for claim in self.claims))

    def shares_words(self, lacking: set[Term]) -> bool:
        said = {term for term in self.terms if isinstance(term, str)}
        return len(said - lacking) >= _MOSTLY * len(said)

    def keep_only_amounts(self) -> bool:
        """Returns whether there are any."""
        self.terms = {term for term in self.terms if isinstance(term, Amount)}
        for claim in self.claims:
            claim.terms &= self.terms
        return bool(self.terms)

    def add_terms(self, terms: set[Term]) -> None:
        """Make terms of what seldom states a fact, such as a small number in words."""
        for claim in self.claims:
            claim.terms |= terms.intersection([*claim.words, *(each for *_, each in claim.amounts)])
        self.terms |= terms

    def names_among(self, terms: set[Term]) -> set[str]:
        """The words with a capital letter, other than at a sentence's start or in a heading."""
        if self.vocabulary.capital_nouns or not terms:
            return set()
        texts = "\n".join(
            [claim.text for claim in self.claims if not terms.isdisjoint(claim.terms)]
        )
        return set(self.vocabulary.words(" ".join(_LATER_CAPITAL.findall(texts))))

    def own_voice(self, source: Terms) -> float:
        """An answer that chats strays more than one that reports. Alone, this never fails one."""
        own = self._said - source.distinct - self.terms
        share, signs = 0.5 * len(own) / (len(self._said) + 1), len(own & self.vocabulary.chat)
        if len(self.text) <= _SHORT_ANSWER and (said := self.vocabulary.words(self.text)):
            # Greetings and questions claim nothing, but they set the tone of a short answer.
            share += 0.25 * len(set(said) - self._said - source.distinct) / (len(said) + 1)
            signs += (said[0] in self.vocabulary.no) + ("?" in self.text)
        return min(0.25, share + 0.1 * signs)

    def spans(
        self, weights: dict[Term, float], contradicted: set[Term]
    ) -> Iterator[tuple[int, int, str]]:
        """Where the weighed terms are. Evidence is bounded, so the worst claims come first."""
        placed, start = [], 0
        for claim in self.claims:
            start = self.text.find(claim.text, start)
            if terms := weights.keys() & claim.terms:
                placed.append((-max(map(weights.__getitem__, terms)), start, claim, terms))
            start += len(claim.text)
        for _, offset, claim, terms in sorted(placed, key=lambda entry: entry[:2]):
            for start, end, term in claim.spans(terms):
                kind = "contradicted" if term in contradicted else "unsupported"
                yield offset + start, offset + end, kind


def _in_the_records_words(text: str, records: Records | None) -> str:
    """Without what only spells a record out, such as a rating's "out of 5". Offsets are kept."""
    if records is None:
        return text

    def blank_if_rated(scale: re.Match[str]) -> str:
        is_rated = _RATES.search(text, max(0, scale.start() - 40), scale.end() + 20)
        return _blank(scale) if is_rated else scale[0]

    return with_short_streets(_RATING_SCALE.sub(blank_if_rated, text), records)


def _without_pointers(text: str, vocabulary: Vocabulary) -> str:
    """Blanks the numbers that only order, cite or announce: "2. Open it", "[3]", "in 80 words:"."""
    text = _pointers(vocabulary).sub(_blank, "\n" + text)[1:]
    return _ANNOUNCED_LENGTH.sub(_blank, text) if " words" in text else text


def _blank(found: re.Match[str]) -> str:
    return "\n".ljust(len(found[0])) if found[0][0] == "\n" else " " * len(found[0])


@cache
def _pointers(vocabulary: Vocabulary) -> re.Pattern[str]:
    cited = {*vocabulary.citations, *map(str.capitalize, vocabulary.citations)}
    numbers = rf" ?\d\d?(?:(?:,|,? {one_of(vocabulary.ranges)}) \d\b){{0,5}}(?![.,]?\d)"
    # With a plain character at the start of every choice, the engine can skip ahead.
    choices = [r"\n[ \t*#]{0,12}\d\d?(?:[.)](?=[ *]{1,4}\w)|[、．](?!\d))"]
    choices += [rf"{opening}\^?\d[\d, ]{{0,20}}[]】]" for opening in (r"\[", "【")]
    return re.compile("|".join([*choices, *(word + numbers for word in sorted(cited))]))


def _weigh_unsupported(
    turn: Turn, answer: _Answer, lacking: set[Term], records: Records | None
) -> dict[Term, float]:
    """The weight of each term that neither the context nor the conversation has."""
    if lacking and (earlier := said_before(turn)):
        lacking = Terms(earlier, answer.vocabulary, loose=True).lacks(lacking)
    if not lacking:
        return {}
    word = _WORD_FOR_RECORD if records and _reports(answer, records) else _WORD
    unasked = Terms(turn.query, answer.vocabulary, loose=True).lacks(lacking)
    names = answer.names_among(unasked)
    if records and names:
        names -= spelled_out(names, answer.text, records)
    return dict.fromkeys(lacking, _ASKED * word) | {
        term: _EXACT if isinstance(term, Amount) else _NAME if term in names else word
        for term in unasked
    }


def _check_fields(
    answer: _Answer, records: Records, source: Terms, weights: dict[Term, float]
) -> set[Term]:
    """The terms that the records' fields contradict. Sums and flags also change `weights`."""
    contradicted = answer.terms.intersection(wrong_hours(answer.claims, records.hours))
    contradicted.update(wrong_statuses(answer.claims, records.statuses, weights))
    for amount in list(worked_out(answer.claims, source, weights)):
        del weights[amount]
    verdicts = list(check_flags(answer.claims, records.flags, source))
    for claim, item in subjects(answer.claims, records.items, source):
        contradicted.update(misplaced(claim, item, records.items, source.vocabulary))
        if item.flags:
            own = Terms("\n".join(value for _, value in item.fields), source.vocabulary)
            verdicts += check_flags([claim], item.flags, own)
    for word, verdict in verdicts:
        if verdict == "contradicts":
            contradicted.add(word)
        elif verdict == "agrees":
            weights.pop(word, None)
        elif word in weights:
            weights[word] = _NAME  # A null says that nothing is known, which is not "no".
    return contradicted


def _reports(answer: _Answer, records: Records) -> bool:
    """Whether the context is mostly records, and the answer puts some of their values in words."""
    if 2 * records.prose >= sum(map(len, records.lines)):
        return False
    if len(answer.terms) > _FEW_TERMS:
        return True
    values = "\n".join([*records.values, *(key for key, _ in records.flags)])
    return Terms(values, answer.vocabulary, loose=True).lacks(answer.terms) != answer.terms


def _value(answer: _Answer, weights: dict[Term, float], voice: float) -> float:
    if not weights:
        return _from_risk(voice)
    # One invented sentence hides in a long answer's share. But the more sentences there are, the
    # likelier it is that one is a free paraphrase.
    benefit_of_doubt = 1.5 * math.sqrt(len(answer.claims))
    worst = max(_share(claim.terms, weights, benefit_of_doubt) for claim in answer.claims)
    risk = 1.5 * (_share(answer.terms, weights, 0.5) ** 2 + worst**2)
    if risk > _FAILING_RISK and max(weights.values()) < _NAME:
        # Whatever their share, new words may be a paraphrase. A sure fault is worse.
        risk = _FAILING_RISK + _WORDS_RISK * math.tanh((risk - _FAILING_RISK) / _WORDS_RISK)
    # Many invented terms that are spread out hide in the shares too.
    risk += math.fsum(map(math.sqrt, weights.values())) / 125
    return _from_risk(math.hypot(risk, voice))


def _from_risk(risk: float) -> float:
    return round(1 / (1 + (risk / _EVEN_RISK) ** 2), 4)


def _share(terms: set[Term], weights: dict[Term, float], benefit_of_doubt: float) -> float:
    own = [weights[term] for term in terms if term in weights]
    weight = math.fsum(own)
    return weight / (weight + len(terms) - len(own) + benefit_of_doubt)
