"""How much of the answer the context supports."""

import re
from itertools import pairwise

from evalstream.metrics.base import Metric
from evalstream.metrics.text.claims import claims, has_digit
from evalstream.metrics.text.filler import FILLER
from evalstream.metrics.text.language import in_other_language, is_foreign
from evalstream.metrics.text.terms import Terms, is_number
from evalstream.metrics.text.words import FUNCTION_WORDS, fold, numbers, spelled_numbers, words
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# Numbers that only order or cite: "2. Open the file", "[3]", "(Passages 1 and 2)".
_ORDERING = re.compile(
    r"\n[ \t*#]{0,12}\d\d?[.)](?=[ *]{1,4}\w)|\[\^?\d[\d, ]{0,20}\]"
    r"|(?:[Pp]assage|[Dd]ocument|[Ss]ource|[Ss]tep)s? \d\d?(?:(?:,|,? and) \d\b){0,5}(?!\d)"
)
_NAME = re.compile(r" (?<=[a-z,] )[A-Z][A-Za-z]+(?: [A-Z][A-Za-z]+)*")
_ESCAPE_OR_NULL = re.compile(r"""\\[nt]|["']\w{1,60}["']: ?(?:null|None)""")
_CAMEL_CASE = re.compile(r"[A-Z](?<=[a-z][A-Z])")
_HOUR = re.compile(r"\b([012]?\d):\d")
_NEGATIONS = frozenset({"not", "t", "never"})
_DENIAL = re.compile(" (?:not|t|never) ")
_FIRST_PERSON = frozenset({"i", "me", "my"})
_STEM = 5

# What an unsupported term weighs, against a supported term's 1. An ordinary word may be a
# paraphrase; a number, a name or a reversed statement can't be.
_ASKED, _WORD, _NAMED, _EXACT = 0.7, 1.0, 5.0, 20.0
_FAILING_RISK = 0.8


class Groundedness(Metric):
    """The context supports what the answer says."""

    needs = ("answer", "text", "context")
    instant = True

    async def score(self, turn: Turn) -> Score:
        if in_other_language(turn) or is_foreign(turn.context):
            return Score.skipped("unsupported_language")
        answer = "\n" + fold(turn.assistant)
        # A pattern's digits may be of any script. Without one it can't match, and is slow to fail.
        if has_digit(answer) or not answer.isascii():
            answer = _ORDERING.sub("\n", answer)
        sentences = claims(answer)
        sentence_facts = [_facts(sentence) for sentence in sentences]
        facts = set().union(*sentence_facts)
        if not facts:
            return Score.skipped("no_claims")

        context = Terms(_readable(turn.context), _STEM)
        said = words(answer)
        unsupported = _weigh(context.lacks(facts), sentences, turn.query)
        unsupported |= dict.fromkeys(_reversed(said, context) & facts, _EXACT)
        risk = (
            _share(facts, unsupported, 0.5) ** 2
            # One invented sentence, or many invented terms, hide in a long answer's share.
            + 0.5 * max(_share(own, unsupported, 2) for own in sentence_facts) ** 2
            + sum(weight**0.5 for weight in unsupported.values()) / 80
            + _own_voice(set(said), facts, context)
        )
        return Score.ok(
            round(1 / (1 + (risk / _FAILING_RISK) ** 2), 4),
            f"The context doesn't support {len(unsupported)} of the answer's {len(facts)} terms."
            if unsupported
            else None,
            terms=len(facts),
            unsupported=len(unsupported),
            unsupported_numbers=sum(map(is_number, unsupported)),
        )


def _facts(sentence: str) -> set[str]:
    """The terms that need support. A small number in words mostly counts the answer's own items."""
    said = words(sentence)
    terms = {*said, *numbers(sentence)}
    terms.update(number for number in spelled_numbers(said, terms) if int(number) > 10)
    return terms - FILLER


def _weigh(unsupported: set[str], sentences: list[str], query: str) -> dict[str, float]:
    if not unsupported:
        return {}
    names = set(words(" ".join(_NAME.findall("\n".join(sentences)))))
    return dict.fromkeys(unsupported, _ASKED) | {
        term: _EXACT if is_number(term) else _NAMED if term in names else _WORD
        for term in Terms(query, _STEM).lacks(unsupported)
    }


def _share(facts: set[str], unsupported: dict[str, float], benefit_of_doubt: float) -> float:
    weights = [unsupported[term] for term in facts if term in unsupported]
    return sum(weights) / (sum(weights) + len(facts) - len(weights) + benefit_of_doubt)


def _own_voice(said: set[str], facts: set[str], context: Terms) -> float:
    """An answer that chats strays more than one that reports. Alone, this never fails one."""
    own = said - facts - context.all
    return min(0.3, len(own) / (len(said) + 1)) + (0.1 if own & _FIRST_PERSON else 0)


def _reversed(said: list[str], context: Terms) -> set[str]:
    """The words, such as "allowed", that one text has as "is allowed" and the other denies."""
    denying, other = (context.words, said) if _NEGATIONS.isdisjoint(said) else (said, context.words)
    if denying is context.words and _NEGATIONS.isdisjoint(context.all):
        return set()
    # Each step is a pass over a text, and is made only while there is something left to find.
    words_of_other = context.all if other is context.words else set(said)
    flipped = {pair for pair in _denials(denying) if words_of_other.issuperset(pair)}
    flipped = flipped and flipped.intersection(pairwise(other))
    flipped = flipped and flipped.difference(pairwise(denying))
    if flipped and denying is said:
        flipped -= _denials(context.words)
    return {word for _, word in flipped}


def _denials(said: list[str]) -> set[tuple[str, str]]:
    """("is", "allowed") for each "is not allowed" or "isn't allowed"."""
    pairs = (
        (before.rpartition(" ")[2], after.partition(" ")[0])
        for before, after in pairwise(_DENIAL.split(" ".join(said)))
    )
    return {
        (verb if verb == "can" else verb.removesuffix("n"), word)
        for verb, word in pairs
        if verb in FUNCTION_WORDS
    }


def _readable(context: str) -> str:
    """Records, such as a tool's JSON, with their keys and hours as prose would have them."""
    if not context.lstrip().startswith(("{", "[{")):
        return context
    known = _ESCAPE_OR_NULL.sub(" ", context)
    hours = " ".join(str(int(hour) % 12 or 12) for hour in _HOUR.findall(known))
    return " ".join((known, _CAMEL_CASE.sub(r" \g<0>", known), hours))
