"""Which of a trace's spans hold what the user asked, and what they were told.

A model's prompt has documents and instructions mixed into the question, and its reply may be
changed before the user sees it. So the texts are those of the outermost step that has them, and
only failing that, those of the last call to a model.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from evalstream.errors import UnreadableError
from evalstream.formats.builder import Builder
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import Exchanges
from evalstream.formats.messages.parts import Message
from evalstream.formats.traces import steps
from evalstream.formats.traces.conventions import messages_of, notes_of
from evalstream.formats.traces.tree import Node

# A title, a summary or a grade may be asked for after the answer.
_CALLS_AFTER_ANSWER = 8
_ASKS_FOR_TITLE = re.compile(
    r"\b(generate|write|create|suggest|give)\b[^.?\n]{0,60}\btitle\b|^\W*title\b", re.IGNORECASE
)
_TITLE_OF_CHAT = re.compile(
    r"\b(chat|conversation|thread|session)\b[^.?\n]{0,30}\btitle\b"
    r"|\btitle\b[^.?\n]{0,80}\b(chat|conversation|thread|session|(first|user's) message)\b",
    re.IGNORECASE,
)
_LONGEST_TITLE = 100
# What tracers write for a handler that sends its answer elsewhere, and returns nothing or a flag.
_NOTHING, _FLAGS = ("null", "none"), ("true", "false")


@dataclass
class TraceExchange:
    top: Node
    """The outermost span with the question."""
    call: Node | None = None
    """The call that answered it."""
    texts: Record = field(default_factory=dict)
    """The turn's fields that come from messages."""
    has_failed: bool = False
    """The run ended in an error, with no answer."""


@dataclass
class _Outside:
    """What the steps around the last call say."""

    top: Node
    asked: list[Message] = field(default_factory=list)
    answer: Message | None = None
    has_failed: bool = False


def last_run(nodes: list[Node], build: Builder) -> tuple[list[Node], int]:
    """A socket's span may be around several runs of one agent. Gives the spans without the earlier
    runs, and how many those were."""
    top = _outside(_own_calls(nodes, build), nodes, build).top
    # LangChain's unnamed chains share a name, and may well be the steps of one run.
    if top.role != "step" or top.span["name"].startswith("Runnable"):
        return nodes, 0
    earlier = [
        node
        for node in nodes
        if (node.role, node.span["name"], node.depth) == (top.role, top.span["name"], top.depth)
        and node.span["end_time"] <= top.span["start_time"]
        and node is not top
        and steps.asked(node.span, build.reader)
        and steps.answered(node.span, build.reader)
    ]
    left_out = set(earlier)
    for node in nodes:  # Parents come first.
        if node.parent in left_out:
            left_out.add(node)
    return [node for node in nodes if node not in left_out], len(earlier)


def find_exchange(nodes: list[Node], build: Builder) -> TraceExchange:
    """Raises FilteredError if the trace has none."""
    calls = _own_calls(nodes, build)
    outside = _outside(calls, nodes, build)
    try:
        if outside.has_failed:
            raise FilteredError("failed_call")
        return _answered(outside, calls, nodes[0].is_root, build)
    except FilteredError as error:
        # The worst loops and tool errors end the run, and must still be scored.
        if error.reason == "failed_call" and any(node.role == "tool" for node in nodes):
            first = _messages(calls[-1], build) if calls else []
            if asked := outside.asked or first[:-1]:
                texts = _question(asked) | {"assistant": ""}
                return TraceExchange(
                    outside.top, calls[0] if calls else None, texts, has_failed=True
                )
        raise


def _own_calls(nodes: list[Node], build: Builder) -> list[Node]:
    """The latest first. A call inside a tool or a retriever only helps it, unless it is alone."""
    calls = [node for node in nodes if node.role == "model"]
    own = [call for call in calls if call.inside.isdisjoint(("tool", "retrieval"))]
    own = sorted(own or calls, key=lambda call: (call.span["end_time"], -call.depth), reverse=True)
    earlier = [call for call in own[1:] if not own[0].encloses(call)]
    return earlier if earlier and _gives_title(own[0], earlier, build) else own


def _gives_title(call: Node, earlier: list[Node], build: Builder) -> bool:
    *prompt, reply = _messages(call, build) or [Message("assistant")]
    is_short = 0 < len(reply.text) <= _LONGEST_TITLE
    # A user may ask for a title too, but then it is their agent's last word, after its tools.
    is_fresh = not any(message.calls for message in prompt)
    texts = [message.text[:300] for message in prompt[:2]]
    if not (is_short and is_fresh and any(map(_ASKS_FOR_TITLE.search, texts))):
        return False
    before = [m for other in earlier[:_CALLS_AFTER_ANSWER] for m in _messages(other, build)]
    # Words that an earlier call was asked too are the user's own.
    for asked in (m.text[:300] for m in before if m.asks and _ASKS_FOR_TITLE.search(m.text[:300])):
        texts = [text.replace(asked, "") for text in texts]
    # An answer is longer than its title, and a router's label is shorter than the answer.
    follows_answer = any(m.role == "assistant" and len(m.text) > len(reply.text) for m in before)
    asking = filter(_ASKS_FOR_TITLE.search, texts)
    return any(follows_answer or _TITLE_OF_CHAT.search(text) for text in asking)


def _outside(calls: list[Node], nodes: list[Node], build: Builder) -> _Outside:
    found = _Outside(top=calls[0] if calls else nodes[0])
    for step in _around(calls[0]) if calls else [node for node in nodes[:1] if node.is_root]:
        if not found.asked and (asked := steps.asked(step.span, build.reader)):
            found.top, found.asked = step, asked
        if found.answer is None:
            found.answer = _answer_of(step, calls, build) or _reply_in(step, calls, build)
        if found.answer is None and step.span["status"] == "error":
            found.has_failed = not build.is_chosen_by("status")
            if found.has_failed:
                break
    return found


def _answer_of(step: Node, calls: list[Node], build: Builder) -> Message | None:
    answer = steps.answered(step.span, build.reader)
    if answer is None or (word := answer.text.lower()) not in _NOTHING + _FLAGS:
        return answer
    if not calls:
        return answer if word in _FLAGS else None
    # "True" is the answer to some questions, and then a model has said it.
    return answer if any(r.text.strip().lower() == word for r in _replies(calls, build)) else None


def _replies(calls: list[Node], build: Builder) -> list[Message]:
    return [reply for call in calls[:_CALLS_AFTER_ANSWER] for reply in _messages(call, build)[-1:]]


def _around(call: Node) -> list[Node]:
    """The steps that a call is in, the outermost first."""
    found, above = [], call.parent
    while above is not None:
        found.append(above)
        above = above.parent
    return [node for node in reversed(found) if node.role == "step"]


def _reply_in(step: Node, calls: list[Node], build: Builder) -> Message | None:
    """A graph returns its whole state, under names of its own. Of the models' replies that are in
    it, the longest is the answer, and the others are routes and grades."""
    if not (state := steps.returned_texts(step.span)):
        return None
    kept = [reply for reply in _replies(calls, build) if reply.text.strip() in state]
    return max(kept, key=lambda reply: len(reply.text), default=None)


def _messages(call: Node, build: Builder) -> list[Message]:
    """Its prompt and then its reply, or nothing if they can't be read."""
    with suppress(FilteredError, UnreadableError):
        return messages_of(call.span, build.reader, notes_of(call.span))
    return []


def _question(asked: list[Message]) -> Record:
    turn = Exchanges([*asked, Message("assistant")]).last()
    return {name: turn.get(name) for name in ("query", "history", "system_prompt")}


def _answered(
    outside: _Outside, calls: list[Node], has_root: bool, build: Builder
) -> TraceExchange:
    answer = outside.answer
    has_answer = bool(answer or build.mapped.get("assistant"))
    is_complete = has_answer and bool(outside.asked or build.mapped.get("query"))
    call, messages = _answering_call(calls, answer, build, may_lack=is_complete)
    if messages and messages[-1].calls and not (has_root or has_answer):
        raise FilteredError("unfinished_trace")
    texts = Exchanges(messages).last() if messages else {}
    if messages:
        # An agent's earlier messages, such as "Let me check", are not its answer.
        texts["assistant"] = messages[-1].text
    if outside.asked:
        texts |= {n: value or texts.get(n) for n, value in _question(outside.asked).items()}
    if answer is not None:
        if answer.hidden:
            raise FilteredError("hidden_content")
        texts["assistant"] = answer.text
    return TraceExchange(outside.top, call, texts)


def _answering_call(
    calls: list[Node], answer: Message | None, build: Builder, *, may_lack: bool
) -> tuple[Node | None, list[Message]]:
    """Of `calls`, the latest first: the one that said a step's `answer`, or else the latest."""
    found: list[tuple[Node, list[Message]]] = []
    problem: Exception | None = None
    for call in calls[:_CALLS_AFTER_ANSWER]:
        # Without a step's answer, only the latest call counts. Another instrumentation may have
        # the content of that same call, but an earlier call's reply is not the answer.
        if answer is None and not calls[0].encloses(call):
            break
        try:
            notes = notes_of(call.span)
            notes.failed &= not build.is_chosen_by("status")
            if notes.failed:
                raise FilteredError("failed_call")
            messages = messages_of(call.span, build.reader, notes)
        except (FilteredError, UnreadableError) as error:
            problem = problem or error
            continue
        if answer is None or messages[-1].text.strip() == answer.text.strip():
            return call, messages
        found.append((call, messages))
    if found:
        return found[0]
    # An unreadable call may have had the history or the tools' results that the answer rests on.
    if may_lack and not isinstance(problem, UnreadableError):
        return calls[0] if calls else None, []
    raise problem or FilteredError("not_a_model_call")
