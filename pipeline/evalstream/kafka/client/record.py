"""A Kafka record, as every reader gives it."""

from dataclasses import dataclass

from evalstream.model.stored import Headers

TopicPartition = tuple[str, int]


@dataclass(slots=True)
class KafkaRecord:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    header_pairs: Headers = ()
    timestamp_ms: int = -1
    """Negative if the record has no time."""

    @property
    def headers(self) -> dict[str, bytes]:
        """Where a name repeats, the last value."""
        return dict(self.header_pairs)

    @property
    def timestamp(self) -> float:
        """Seconds since 1970, or 0 if the record has no time."""
        return max(0, self.timestamp_ms) / 1000

    @property
    def place(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"
