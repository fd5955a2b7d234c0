"""An error's detail is logged, so nothing of the message may be in it."""

import json

import pytest

from evalstream import Empty, QueueRetriever
from evalstream.errors import UnreadableError
from tests.formats.test_fuzz import RECORDS, containers
from tests.support.dialects import EXPORTS, LOGS, TOOL_LOOPS
from tests.support.formats import decode

SECRET = "4539148803436467"
PLANTED = [
    SECRET,
    int(SECRET) * 10**9,
    {SECRET: SECRET},
    [{"type": SECRET, SECRET: SECRET}],
    [{"role": SECRET, "content": SECRET}],
    json.dumps({"role": "assistant", "content": [{"type": SECRET}]}),
]
FIELDS = ("id", "weight", "timestamp", "history", "attributes", "end_of_session", "agentic")


def with_planted(record):
    """The record with a planted value in each place in turn, and with each key replaced."""
    for number, place in enumerate(containers(record)):
        keys = [*place, *FIELDS * (number == 0)] if isinstance(place, dict) else range(len(place))
        for key in keys:
            for planted in [*PLANTED, None]:
                changed = json.loads(json.dumps(record))
                inner = list(containers(changed))[number]
                if planted is not None:
                    inner[key] = planted
                elif isinstance(inner, dict):
                    inner[SECRET] = inner.pop(key, SECRET)
                yield changed


def test_no_detail_holds_a_value_or_a_key():
    errors = []
    logs = [*RECORDS, *EXPORTS.values(), *(LOGS[f"loop-{name}"] for name in TOOL_LOOPS)]
    distinct = [*{tuple(log): log for log in logs}.values(), LOGS["call-anthropic-stream"]]
    for changed in (each for record in distinct for each in with_planted(record)):
        try:
            decode(changed)
        except UnreadableError as error:
            errors.append(error)
    assert [error.detail for error in errors if SECRET[:8] in error.detail] == []
    assert sum(SECRET[:8] in error.quote for error in errors) > 50


@pytest.mark.parametrize("message", [{SECRET: 1}, {"query": "q", "weight": f"#{SECRET}"}, SECRET])
def test_a_queues_warning_holds_none(caplog, message):
    class Queue(QueueRetriever):
        def _consume_queue(self):
            yield message

        def payload(self, message):
            return message if isinstance(message, dict) else {}[message]

    assert Empty.run(Queue) == []
    assert "unreadable" in caplog.text
    assert SECRET not in caplog.text
