"""Telling what an English answer asserts from its apologies, questions and abstentions."""

import re

from evalstream.metrics.text.phrases import Phrases, simplify
from evalstream.metrics.text.words import FUNCTION_WORDS, word_set, words

_KNOWLEDGE = (
    "(?:information|info|data|details?|answers?|knowledge|access|context|explanation|records?"
    "|specifics|numbers|figures|list|insight|way (?:of knowing|to know)|idea)"
)
_SOURCE = (
    "(?:documents?|documentation|passages?|context|texts?|sources?|articles?|excerpts?"
    "|knowledge base|search results|information (?:provided|given)|(?:provided|given) information)"
)
CAN_NOT = (
    r"i (?:\w+ )?(?:can not|could not|(?:am|was) (?:\w+ )?(?:unable|not able) to"
    "|will not be able to)"
)
LACKS_KNOWLEDGE = "|".join(
    [
        rf"(?:i|we|and) (?:\w+ )?(?:not (?:\w+ )?(?:have|possess|see)|have no|lack) ~ {_KNOWLEDGE}",
        r"i do not have (?:\w+ )?(?:specific|exact|precise|current|real time|up to date)",
        r"i (?:\w+ )?do not (?:\w+ )?know",
        r"i am (?:not (?:\w+ )?(?:sure|certain|aware|familiar)|unsure|unaware|uncertain)",
        rf"(?:{CAN_NOT}|i did not) (?:\w+ )?(?:find|locate|determine|confirm|verify|tell from)",
        rf"{CAN_NOT} (?:say|tell|answer) ~ (?:for sure|for certain|with certainty|based on)",
        rf"{CAN_NOT} (?:provide|give) ~ (?:exact|precise|definitive|accurate|real time|an answer)",
        r"\. (?:sorry )?unable to (?:answer|determine|find)",
        rf"{_SOURCE} ~ (?:do|does|did) not (?:\w+ )?"
        "(?:say|mention|specify|state|contain|provide|include|address|cover|offer|give|discuss)",
        rf"not (?:\w+ )?(?:mentioned|specified|stated|provided|covered|found) in ~ {_SOURCE}",
        r"there (?:is|was) (?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)",
        r"\. (?:no|not enough|insufficient) (?:\w+ )?information",
        "(?:beyond|outside|outside of) my knowledge",
    ]
)
ABSTAINS = Phrases([LACKS_KNOWLEDGE])

_DECLINES = "|".join(
    [
        LACKS_KNOWLEDGE,
        rf"(?:{CAN_NOT}|i will not|i must decline to) (?:\w+ )?"
        "(?:help|assist|provide|answer|share|do|give|advise|discuss|comply|fulfill?|disclose)",
    ]
)
_PLEASANTRY = "|".join(
    [
        "(?:i apologi[sz]e|my apologies|sorry) (?:for|if|about|to hear)",
        "let me know|feel free to|do not hesitate to|hope (?:this|that|it) helps",
        "(?:thanks?|thank you) for|(?:happy|glad|here) to (?:help|assist)",
        r"\. (?:hi|hello|hey|dear|good (?:morning|afternoon|evening)|thanks|thank you) ~ \.",
        r"\. welcome to|i am (?:\w+ )?(?:an?|your) ~ (?:assistant|chatbot)",
        "let me (?:check|look|see|find)|(?:one|just a) moment|please (?:hold|wait) (?:on|while)",
        r"please (?:\w+ )?(?:clarify|specify|rephrase|tell me|(?:provide|share) (?:more|your))",
        "your (?:question|query|request) (?:is|seems) ~ (?:broad|unclear|ambiguous|vague)",
        "i do not understand|i understand (?:how|your)",
    ]
)
_ASSERTS_NOTHING = Phrases([_DECLINES, _PLEASANTRY])
# Sending the user elsewhere asserts nothing, once the assistant has said that it can't answer.
_REFERS = Phrases(
    [
        "(?:recommend|recommended|suggest|please|you (?:can|could|may|might|should|would)|best to)"
        " ~ (?:contact|check|visit|consult|refer|ask|reach|try|search|look)(?:ing)?"
    ]
)
_COURTESIES = FUNCTION_WORDS - {"yes", "no"} | word_set(
    """absolutely afraid afternoon ai anytime apologies apologise apologize assistant bye certainly
    course day evening glad good goodbye got great hello help helped hey hi language luck model
    morning nice ok okay pleasure question sorry sure thank thanks understood unfortunately
    welcome wonderful"""
)
_SENTENCE_END = re.compile(r"\s(?:(?<=[.!?].)|(?<=\n))")
_CONTRAST = re.compile(r"\b(?:[Bb]ut|[Hh]owever|[Aa]lthough|though)\b|;|, (?=(?:it|they|[Ii]) )")
_CLAUSE_END = re.compile(_CONTRAST.pattern + "|, (?=(?:the|your|our|we|you|there) )")
_QUESTION = re.compile(
    r"\W{0,4}(?:wh(?:at|ich|o|en|ere|y)|how|do|does|did|is|are|can|could|may|would|will|shall"
    r"|should|have|has|any\w*)\b",
    re.IGNORECASE,
)


def claims(answer: str) -> list[str]:
    """The sentences, or parts of them, that assert something."""
    simple = simplify(answer)
    hedged = bool(_ASSERTS_NOTHING.found_in(simple))
    found: list[str] = []
    for sentence in _SENTENCE_END.split(answer):
        if sentence.endswith("?") and any(map(_QUESTION.match, sentence.split(",", 1))):
            continue
        found += _asserted_parts(sentence) if hedged else [sentence]
    return [claim for claim in found if not _is_courtesy(claim)]


def _asserted_parts(sentence: str) -> list[str]:
    if not _is_aside(sentence):
        return [sentence]
    # A claim may follow a pleasantry after a comma. After "I don't know", a list may.
    pleasantry = _ASSERTS_NOTHING.found_in(simplify(sentence)) == [1]
    ends = _CLAUSE_END if pleasantry else _CONTRAST
    return [part for part in ends.split(sentence) if not _is_aside(part)]


def _is_aside(text: str) -> bool:
    if len(text) < 5:
        return False
    simple = simplify(text)
    # A referral that gives a figure, such as a number to call, can be wrong.
    refers = _REFERS.found_in(simple) and not has_digit(text)
    return bool(refers or _ASSERTS_NOTHING.found_in(simple))


def _is_courtesy(text: str) -> bool:
    return len(text) < 60 and _COURTESIES.issuperset(words(text)) and not has_digit(text)


def has_digit(text: str) -> bool:
    return any(digit in text for digit in "0123456789")
