"""However a known message is changed, its structure is never scored as its answer."""

import copy
import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.errors import UnreadableError
from evalstream.model.conversation import batches_of
from tests.formats.test_fuzz import fuzz
from tests.support.dialects import LOGS
from tests.support.formats import decode

# The texts have none of these, so any in an answer comes from what was around them.
STRUCTURE = re.compile(r"[{}\[\]<>]|\b(role|content|assistant)\b")
PART = re.compile(r'"role": "(assistant|model)", "(content|parts)"|(text", |{)"text": "[^"]*"}')

CHANGES = {
    "null": lambda value: None,
    "other": lambda value: "other",
    "listed": lambda value: [value],
    "wrapped": lambda value: {"payload": value},
    "typed": lambda value: {"type": "other", "other": value},
    "emptied": lambda value: type(value)() if isinstance(value, dict | list) else value,
}
# As a log writes a whole request or reply. Further in, JSON in a string is what the model said.
ENCODINGS = {
    "json": json.dumps,
    "twice": lambda value: json.dumps(json.dumps(value)),
    "printed": repr,
    "cut": lambda value: json.dumps(value)[:-3],
}
WHOLE = ("request", "response", "input", "output", "inputs", "outputs", "messages", "contents")


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate(log, number, change):
    holder, key = (found := list(places(log)))[number % len(found)]
    if change in CHANGES:
        holder[key] = CHANGES[change](holder[key])
    elif change == "renamed" and isinstance(holder, dict):
        holder["other"] = holder.pop(key)
    elif len(holder) > 1:
        del holder[key]


def answers(log):
    try:
        return [batch.assistant for item in decode(log) for batch in batches_of(item)]
    except UnreadableError as error:
        assert error.code != "internal_error", (log, error.__cause__)
        return [batch.assistant for item in error.readable for batch in batches_of(item)]


def is_structured_answer(answer, log):
    """A change can put an object in the place of a message's text. With no message or text part
    left in it, nothing tells it from an answer in JSON that was logged parsed."""
    contents = [holder[key] for holder, key in places(log) if key in ("content", "Content")]
    objects = [json.dumps(content) for content in contents if isinstance(content, dict)]
    return answer in objects and not PART.search(answer)


mutations = st.tuples(st.integers(0, 200), st.sampled_from([*CHANGES, "renamed", "dropped"]))


@settings(fuzz, max_examples=max(fuzz.max_examples, 1000))
@given(st.sampled_from(sorted(LOGS)), st.lists(mutations, min_size=1, max_size=3))
def test_no_changes_give_an_answer_that_holds_structure(name, changes):
    log = json.loads(json.dumps(LOGS[name]))
    for number, change in changes:
        mutate(log, number, change)
    texts = [text for answer in answers(log) for text in answer.split("\n\n")]
    found = [text for text in texts if not is_structured_answer(text, log)]
    assert not any(map(STRUCTURE.search, found)), log


def test_nor_does_any_encoding_of_a_request_or_a_reply():
    misread = []
    for name, known in LOGS.items():
        for key in (key for key in WHOLE if isinstance(known.get(key), dict | list)):
            for how, encode in ENCODINGS.items():
                log = copy.copy(known) | {key: encode(known[key])}
                misread += [(name, key, how)] * any(map(STRUCTURE.search, answers(log)))
    assert misread == []
