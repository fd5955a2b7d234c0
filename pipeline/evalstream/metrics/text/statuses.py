"""Checking an answer against a record's `status`, in English.

Most words that a record lacks are the answer's way of putting it. "Delivered", beside a status of
"cancelled", is not.
"""

from collections.abc import Container, Iterator

from evalstream.metrics.text.terms import Passage, Term
from evalstream.metrics.text.words import word_set, words

_WAITING = word_set("pending processing queued unpaid")
_UNDER_WAY = word_set("shipped dispatched transit")
_DONE = word_set("delivered approved accepted completed succeeded paid")
_STOPPED = word_set("cancelled canceled rejected declined denied failed")
_ENDED = word_set("expired suspended inactive")

# Each word of an answer, with the statuses that rule it out. A later stage implies the earlier.
_RULED_OUT_BY = {
    **dict.fromkeys(("shipped", "dispatched", "approved"), _WAITING | _STOPPED),
    **dict.fromkeys(("delivered", "completed"), _WAITING | _UNDER_WAY | _STOPPED),
    **dict.fromkeys(("confirmed", "successful", "succeeded"), _STOPPED),
    **dict.fromkeys(_STOPPED, _WAITING | _UNDER_WAY | _DONE | {"active", "confirmed"}),
    **dict.fromkeys(("pending", "processing"), _STOPPED | {"delivered", "completed"}),
    **dict.fromkeys(_ENDED, frozenset({"active"})),
    "active": _ENDED | _STOPPED,
}
# With one of these, a sentence doesn't say that the thing is so now.
_NOT_YET = word_set(
    """not t never no cannot if unless when once until before after will ll would be being get gets
    should can could may might expect expected scheduled waiting awaiting"""
)


def wrong_statuses(
    claims: list[Passage], statuses: list[str], unsupported: Container[Term]
) -> Iterator[str]:
    """The words of an answer that every one of the records' statuses rules out."""
    given = [words(status) for status in set(statuses)]
    wrong = {
        word
        for word, others in _RULED_OUT_BY.items()
        if given
        and (
            (word in unsupported and not any(map(others.isdisjoint, given)))
            or all(status == ["not", word] for status in given)
        )
    }
    for claim in claims:
        if _NOT_YET.isdisjoint(claim.words):
            yield from wrong.intersection(claim.words)
