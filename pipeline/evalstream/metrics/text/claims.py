"""Telling what an answer asserts from its apologies, questions and abstentions."""

import re
from collections.abc import Sequence

from evalstream.metrics.text.phrasebook import BUILT_IN, Kind, Language, kinds_in
from evalstream.metrics.text.phrases import simplify
from evalstream.metrics.text.vocabulary import vocabulary_of
from evalstream.metrics.text.words import word_set, words

_ASIDES = frozenset({Kind.DECLINES, Kind.LACKS, Kind.DISCLAIMERS, Kind.PLEASANTRIES})
_COURTESIES = vocabulary_of("en").function_words - {"yes", "no"} | word_set(
    """absolutely afraid afternoon ai anytime apologies apologise apologize assistant bye certainly
    course day evening glad good goodbye got great hello help helped hey hi language luck model
    morning nice ok okay pleasure question sorry sure thank thanks understood unfortunately
    welcome wonderful"""
)
_DIGIT = re.compile(r"\d")
_SENTENCE_END = re.compile(r"\s(?:(?<=[.!?].)|(?<=\n))")
_ANY_SENTENCE_END = re.compile(_SENTENCE_END.pattern + "|(?<=[。！？؟।])")
_CONTRAST = re.compile(r"\b(?:[Bb]ut|[Hh]owever|[Aa]lthough|though)\b|;|, (?=(?:it|they|[Ii]) )")
_CLAUSE_END = re.compile(_CONTRAST.pattern + "|, (?=(?:the|your|our|we|you|there) )")
_LEADS_IN = re.compile(r"\W{0,4}(?:if|to|for|in|on|so|just|before|since|as)\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"\W{0,4}(?:wh(?:at|ich|o|en|ere|y)|how|do|does|did|is|are|can|could|may|would|will|shall"
    r"|should|have|has|any\w*)\b",
    re.IGNORECASE,
)


def claims(answer: str, languages: Sequence[Language] = ()) -> list[str]:
    """The sentences, or parts of them, that assert something.

    `languages` are those of `Phrasebook.languages_of`, and English if there are none.
    """
    languages = languages or (BUILT_IN["en"],)
    english = languages[0].code == "en"
    hedged = not _ASIDES.isdisjoint(kinds_in(simplify(answer), languages))
    found: list[str] = []
    for sentence in (_SENTENCE_END if english else _ANY_SENTENCE_END).split(answer):
        if sentence.endswith(("?", "？", "؟")):
            sentence = _before_question(sentence) if english else ""
        found += _asserted_parts(sentence, languages) if hedged else [sentence]
    return [claim for claim in found if not _is_courtesy(claim)]


def _before_question(sentence: str) -> str:
    """What an English sentence asserts, if it ends by asking: "It ships today, is that fine?"."""
    opening, _, rest = sentence.partition(",")
    if _QUESTION.match(opening):
        return ""
    if not _QUESTION.match(rest):
        return sentence
    # A name, a "well" or a condition before a question asserts nothing.
    return opening if opening.count(" ") >= 4 and not _LEADS_IN.match(opening) else ""


def _asserted_parts(sentence: str, languages: Sequence[Language]) -> list[str]:
    asides = _asides(sentence, languages)
    if not asides:
        return [sentence]
    if languages[0].code != "en":
        ends = languages[0].contrast
    else:
        # A claim may follow a pleasantry after a comma. After "I don't know", a list may.
        ends = _CLAUSE_END if asides - {Kind.REFERRALS} == {Kind.PLEASANTRIES} else _CONTRAST
    parts = ends.split(sentence)
    return [part for part in parts if len(parts) > 1 and not _asides(part, languages)]


def _asides(text: str, languages: Sequence[Language]) -> set[int]:
    """The kinds of phrase for which a text asserts nothing."""
    kinds = kinds_in(simplify(text), languages) if len(text) > 1 else set()
    if Kind.IDIOMS in kinds:
        kinds -= {Kind.IDIOMS, Kind.DECLINES, Kind.LACKS}
    # Sending the user elsewhere asserts nothing, unless it gives a figure, which can be wrong.
    if Kind.REFERRALS in kinds and has_digit(text):
        kinds.remove(Kind.REFERRALS)
    return kinds


def _is_courtesy(text: str) -> bool:
    return len(text) < 60 and _COURTESIES.issuperset(words(text)) and not has_digit(text)


def has_digit(text: str) -> bool:
    return _DIGIT.search(text) is not None
