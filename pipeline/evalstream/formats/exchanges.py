"""From a list of chat messages to turns."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from evalstream.formats.layout import Record
from evalstream.formats.messages import Message


@dataclass(slots=True)
class _ChatTurn:
    """What the user said, and all that the assistant did before the user spoke again."""

    questions: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    calls: list[Record] = field(default_factory=list)
    waiting: dict[str | None, deque[Record]] = field(default_factory=dict)
    """The calls with no result yet, by their id."""
    replied: bool = False

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            self.replied = True
            self.answers.append(message.text)
        for call_id, call in message.calls:
            self.calls.append(call | {"step": len(self.calls) + 1})
            self.waiting.setdefault(call_id, deque()).append(self.calls[-1])
        for call_id, result in message.results:
            if waiting := self.waiting.get(call_id):
                waiting.popleft()["result"] = result

    def fields(self) -> Record:
        return {
            "query": _joined(self.questions),
            "assistant": _joined(self.answers),
            "agentic": {"tools_used": self.calls} if self.calls else {},
        }


class Exchanges:
    def __init__(self, messages: list[Message]) -> None:
        self._system: list[str] = []
        self._greeting = _ChatTurn()
        self._turns: list[_ChatTurn] = []
        for message in messages:
            current = self._turns[-1] if self._turns else self._greeting
            current.add(message)
            if message.role == "system":
                self._system.append(message.text)
            # Anthropic's tool results come in a user's message, which starts no turn.
            elif message.role == "user" and (message.text or not message.results):
                if current.replied or not self._turns:
                    self._turns.append(_ChatTurn())
                self._turns[-1].questions.append(message.text)

    def __len__(self) -> int:
        return len(self._turns)

    def shared(self) -> Record:
        """What holds for every turn."""
        prompt = _joined(self._system)
        return {"system_prompt": prompt} if prompt else {}

    def all(self) -> list[Record]:
        """Every turn. The engine gathers their history, but wouldn't know of a greeting."""
        turns = [turn.fields() for turn in self._turns]
        if greeting := _history([self._greeting]):
            turns[0]["history"] = greeting
        return turns

    def last(self) -> Record:
        """The last turn, with the others as its history."""
        *earlier, last = self._turns
        return self.shared() | last.fields() | {"history": _history([self._greeting, *earlier])}


def _history(turns: list[_ChatTurn]) -> list[dict[str, Any]]:
    return [
        {"role": role, "content": text}
        for turn in turns
        for role, text in (("user", _joined(turn.questions)), ("assistant", _joined(turn.answers)))
        if text
    ]


def _joined(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
