"""What each of Kafka's errors means to us, and what to tell the user."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from confluent_kafka import KafkaError as Code

from evalstream.errors import CodedError

log = logging.getLogger("evalstream")
T = TypeVar("T")

Right = Literal["Read", "Write", "Describe", "Create", "Alter", "Delete"]
"""The ACL operation that a request needs."""

_PLAIN = "Can't {verb} {resource} {name!r}: {cause}."
_DENIED = (
    "Kafka denies this user {right} on {resource} {name!r}. Add that ACL, or use another user."
)
_MISSING = "Topic {name!r} does not exist. Create it, or check its name."

# Our name for a failure, its sentence, and the codes that mean it. A code above zero is the
# protocol's own, so it is the same in every client. The others are librdkafka's.
_TABLE = (
    ("unanswered", _PLAIN, [Code._TRANSPORT, Code._TIMED_OUT, Code._TIMED_OUT_QUEUE]),
    (
        # What a cluster says while it starts, elects a leader or spreads word of a new topic.
        "unsettled",
        _PLAIN,
        [
            Code.LEADER_NOT_AVAILABLE,
            Code.NOT_LEADER_FOR_PARTITION,
            Code.OFFSET_NOT_AVAILABLE,
            Code.UNKNOWN_LEADER_EPOCH,
            Code.FENCED_LEADER_EPOCH,
            Code.UNKNOWN_TOPIC_ID,
            Code.REPLICA_NOT_AVAILABLE,
            Code.KAFKA_STORAGE_ERROR,
            Code._UNKNOWN_PARTITION,
            Code.NOT_CONTROLLER,
            Code._WAIT_COORD,
            Code.NOT_COORDINATOR,
            Code.COORDINATOR_NOT_AVAILABLE,
            Code.COORDINATOR_LOAD_IN_PROGRESS,
            Code.REQUEST_TIMED_OUT,
            Code._RESOLVE,
            Code._ALL_BROKERS_DOWN,
            Code._DESTROY_BROKER,
        ],
    ),
    (
        "rebalancing",
        _PLAIN,
        [
            Code.REBALANCE_IN_PROGRESS,
            Code.ILLEGAL_GENERATION,
            Code.UNKNOWN_MEMBER_ID,
            Code._ASSIGNMENT_LOST,
            Code._MAX_POLL_EXCEEDED,
        ],
    ),
    ("missing", _MISSING, [Code.UNKNOWN_TOPIC_OR_PART, Code._UNKNOWN_TOPIC]),
    ("exists", _PLAIN, [Code.TOPIC_ALREADY_EXISTS]),
    ("denied", _DENIED, [Code.TOPIC_AUTHORIZATION_FAILED, Code.GROUP_AUTHORIZATION_FAILED]),
    ("policy", _PLAIN, [Code.POLICY_VIOLATION, Code.INVALID_CONFIG]),
    ("out_of_range", _PLAIN, [Code._AUTO_OFFSET_RESET]),
    ("timeout", _PLAIN, [Code._MSG_TIMED_OUT]),
    ("purged", _PLAIN, [Code._PURGE_QUEUE, Code._PURGE_INFLIGHT]),
    ("fatal", _PLAIN, [Code._FATAL]),
    (
        "too_large",
        "The message has {size:,} bytes, too many for topic {name!r}. Raise its max.message.bytes. "
        "A Publisher, or a user who may not read that setting, sends 1,000,000 bytes at most.",
        [Code.MSG_SIZE_TOO_LARGE, Code.RECORD_LIST_TOO_LARGE],
    ),
    (
        "codec",
        "Kafka refuses the compression of topic {name!r}'s records. "
        "Set kafka.compression to none, or to a codec that it takes.",
        # Apache Kafka gives the first, and Azure Event Hubs the second.
        [Code.UNSUPPORTED_COMPRESSION_TYPE, Code.UNSUPPORTED_FOR_MESSAGE_FORMAT],
    ),
    (
        "session_timeout",
        "Kafka refuses this kafka.session_timeout. It must lie between the broker's "
        "group.min.session.timeout.ms and group.max.session.timeout.ms.",
        [Code.INVALID_SESSION_TIMEOUT],
    ),
    (
        "group_taken",
        "Another application is using the group {name!r}. Change kafka.group_id.",
        [Code.INCONSISTENT_GROUP_PROTOCOL],
    ),
)
_BY_CODE = {code: (kind, sentence) for kind, sentence, codes in _TABLE for code in codes}

_REQUEST_TIMEOUT = 10.0


class KafkaFailure(CodedError):
    """Its code is one of the table's names, or else `refused`."""

    @property
    def retriable(self) -> bool:
        """Waiting may cure it. Even a missing topic may be one that has only just been made."""
        return self.code in ("unanswered", "unsettled", "rebalancing", "missing")


def kind_of(error: Code) -> str:
    return _BY_CODE.get(error.code(), ("refused",))[0]


def failure(
    error: Code, right: Right, name: str, resource: str = "topic", size: int = 0
) -> KafkaFailure:
    """For a request about a topic or a group. `size` is that of a record that was written."""
    kind, sentence = _BY_CODE.get(error.code(), ("refused", _PLAIN))
    if kind == "denied":
        return denied(right, resource, name)
    words = {"verb": right.lower(), "cause": error.str().rstrip("."), "size": size}
    return KafkaFailure(kind, sentence.format(resource=resource, name=name, **words))


def failure_of_code(code: int, cause: str, right: Right, name: str, resource: str) -> KafkaFailure:
    """As `failure`, for an error that another client library reports."""
    return failure(Code(code, cause), right, name, resource)


def denied(right: Right, resource: str, name: str) -> KafkaFailure:
    if right == "Describe":  # It comes with any other right, and is of no use by itself.
        return KafkaFailure(
            "denied",
            f"Kafka denies this user any access to {resource} {name!r}. "
            "Add an ACL: Read to consume from it, or Write to produce to it.",
        )
    return KafkaFailure("denied", _DENIED.format(right=right, resource=resource, name=name))


def missing(topic: str) -> KafkaFailure:
    return KafkaFailure("missing", _MISSING.format(name=topic))


async def persist(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request for as long as waiting may cure its failure. The caller sets the limit."""
    while True:
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT):
                return await request()
        except KafkaFailure as error:
            if not error.retriable:
                raise
            log.debug("A request to Kafka failed, and will be repeated: %s", error)
        except TimeoutError:
            log.debug("A request to Kafka timed out, and will be repeated.")
        await asyncio.sleep(0.5)
