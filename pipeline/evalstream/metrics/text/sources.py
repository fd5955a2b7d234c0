"""What an answer may draw its facts from."""

import json
from collections.abc import Container, Sequence
from typing import Any

from evalstream.metrics.text.terms import Terms
from evalstream.metrics.text.vocabulary import Vocabulary
from evalstream.model.conversation import ChatMessage
from evalstream.model.turn import Turn

_MAX_EARLIER = 6000
"""Characters read of the earlier turns, and of the system prompt. Each turn reads them again."""

_MAX_KEPT_BYTES, _MAX_SEEN = 32 << 20, 10_000


class _Contexts:
    """The contexts that came more than once lately, as a session's does with each of its turns.

    All are forgotten when they are too many. Threads need no lock for that: at worst, two of them
    read the same context.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._kept: dict[tuple[str, Vocabulary], Terms] = {}
        self._words: dict[str, str] = {}
        """One copy of each word of the kept contexts. Their repeats would be half the memory."""
        self._bytes = 0

    def read(self, text: str, vocabulary: Vocabulary) -> Terms:
        if terms := self._kept.get((text, vocabulary)):
            return terms
        terms = Terms(text, vocabulary, loose=True)
        # More than it takes with its stems, amounts and lines, which are added later.
        size = 2000 + 30 * len(text) + 60 * len(terms.words) + 200 * len(terms.distinct)
        if self._bytes + size > _MAX_KEPT_BYTES or len(self._seen) >= _MAX_SEEN:
            self._seen, self._kept, self._words, self._bytes = set(), {}, {}, 0
        if hash(text) in self._seen and size <= _MAX_KEPT_BYTES // 10:
            shared = self._words.setdefault
            terms.words = [shared(word, word) for word in terms.words]
            terms.distinct = {shared(word, word) for word in terms.distinct}
            self._kept[text, vocabulary] = terms
            self._bytes += size
        self._seen.add(hash(text))
        return terms


read_context = _Contexts().read


def tool_results(turn: Turn) -> list[Any]:
    return [call["result"] for call in turn.tool_calls if call.get("result") not in (None, "")]


def context_and_results(turn: Turn) -> str:
    """The context, and what the turn's tools returned."""
    if not turn.agentic:
        return turn.context
    # A trace's context already has them.
    results = [text for text in map(_as_text, tool_results(turn)) if text not in turn.context]
    return "\n\n".join(filter(None, [turn.context, *results]))


def latest(
    history: Sequence[ChatMessage], room: int, roles: Container[str] | None = None
) -> list[str]:
    """The last `room` characters of a history, or of some roles' messages, latest first.

    A history can be of any size, and doesn't make a turn large enough to be scored in a thread.
    """
    texts = []
    for message in reversed(history):
        texts.append(message["content"][-room:] if not roles or message["role"] in roles else "")
        if (room := room - len(texts[-1]) - 1) <= 0:
            break
    return texts


def said_before(turn: Turn) -> str:
    """The system prompt, the end of the conversation, and what the turn's tools were asked.

    The assistant's own answers count. They are all that is left of the earlier turns' contexts,
    and an invention in one has already failed the turn that made it.
    """
    texts = latest(turn.history or (), _MAX_EARLIER)
    if turn.system_prompt:
        texts.append(turn.system_prompt[:_MAX_EARLIER])
    for call in turn.tool_calls:
        texts += (str(call.get("tool_name") or ""), _as_text(call.get("parameters") or ""))
    return "\n".join(texts)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
