"""The history in a gathered turn's retry, without repeating it from one retry to the next.

A retry holds only the messages that the session's previous retry doesn't, and names that one for
the rest. Replay keeps a gathered turn's retry until its session's is finished, so the chain holds.
"""

from collections.abc import Callable
from dataclasses import replace

from evalstream.model.conversation import ChatMessage
from evalstream.model.stored import EarlierHistory, Retry


class RetryChain:
    """One session's, given its turns' retries in order."""

    __slots__ = ("_history", "_id")

    def __init__(self) -> None:
        self._id = ""
        self._history: list[ChatMessage] = []

    def shortened(self, retry: Retry) -> Retry:
        before_id, before = self._id, self._history
        self._id, self._history = retry.id, _history(retry)
        history = self._history
        # Both are windows on one transcript, so what they share is the same objects.
        shared = next((n for n, each in enumerate(history, 1) if before and each is before[-1]), 0)
        if not 0 < shared < len(history) or history[:shared] != before[-shared:]:
            return retry
        link = EarlierHistory(id=before_id, messages=shared, characters=_length(history[:shared]))
        return linked(retry, link)


def linked(retry: Retry, link: EarlierHistory | None) -> Retry:
    """A retry that has its whole history, without the part that `link` stands for."""
    if link is None:
        return retry
    return _with_history(retry, _history(retry)[link.messages :], link)


def whole(retry: Retry, find: Callable[[str], Retry | None]) -> Retry | None:
    """The retry with all of its history. None if a retry that it names is gone or has changed."""
    if (wanted := retry.earlier_history) is None:
        return retry
    earlier: list[ChatMessage] = []
    link: EarlierHistory | None = wanted
    while len(earlier) < wanted.messages:
        before = find(link.id) if link else None
        if before is None or not _history(before):
            return None
        earlier, link = _history(before) + earlier, before.earlier_history
    earlier = earlier[-wanted.messages :]
    if _length(earlier) != wanted.characters or not _history(retry):
        return None
    return _with_history(retry, earlier + _history(retry), None)


def _history(retry: Retry) -> list[ChatMessage]:
    conversations = retry.conversations or retry.outline
    steps = conversations[0].steps if conversations else []
    return (steps[0].batch.history or []) if steps else []


def _with_history(retry: Retry, history: list[ChatMessage], link: EarlierHistory | None) -> Retry:
    (conversation,) = retry.conversations
    (step,) = conversation.steps
    step = replace(step, batch=step.batch.model_copy(update={"history": history}))
    changes = {
        "schema_version": 2 if link else 1,
        "conversations": [replace(conversation, steps=[step])],
        "earlier_history": link,
    }
    return retry.model_copy(update=changes)


def _length(messages: list[ChatMessage]) -> int:
    return sum(len(message["content"]) for message in messages)
