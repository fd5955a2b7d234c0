"""A topic's records as the engine's deliveries."""

import logging
from collections import OrderedDict

from evalstream.config.keys import InputConfig
from evalstream.errors import UnreadableError
from evalstream.formats.decoder import Decoder
from evalstream.formats.filtered import reason_for
from evalstream.formats.settings import SizeLimits
from evalstream.kafka.client.record import KafkaRecord
from evalstream.model.conversation import Dataset, Item, IterationLevel, LoneTurn, StreamedBatch
from evalstream.model.result import RecordSource, unchecked
from evalstream.model.work import Delivery

log = logging.getLogger("evalstream")

_YEAR_9999 = 253_370_764_800_000


def skipped_places(config: InputConfig) -> frozenset[str]:
    return frozenset(f"{config.topic}:{place}" for place in config.skip)


def skip_error() -> UnreadableError:
    return UnreadableError("skipped", "Its input's `skip` names it.")


class Input:
    def __init__(self, config: InputConfig, limits: SizeLimits) -> None:
        self.config = config
        self._decoder = Decoder(config, limits)
        whole = config.level not in (None, IterationLevel.STREAM_BATCHES)
        self._usual_item = Dataset if whole else StreamedBatch
        self._skipped = skipped_places(config)
        self._keys: OrderedDict[str, bytes | None] | None = None
        if config.session_idle is not None:
            self._keys = OrderedDict()

    def read(self, record: KafkaRecord) -> Delivery:
        return self.read_value(record, record.value)

    def read_value(self, record: KafkaRecord, value: object) -> Delivery:
        """`value` stands in for the record's own."""
        topic, partition, sent = record.topic, record.partition, record.timestamp_ms
        offset, size = record.offset, len(record.value or b"")
        origin = unchecked(RecordSource, {"topic": topic, "partition": partition, "offset": offset})
        time = sent / 1000 if 0 < sent < _YEAR_9999 else None
        # In the fields' order, since keywords would double the cost.
        delivery = Delivery([], record, None, origin, time, size, self.config, (topic, partition))
        try:
            if self._skipped and record.place in self._skipped:
                raise skip_error()
            items = self._decoder.decode(
                value, origin=record.place, key=record.key, headers=record.header_pairs
            )
            for item in items:
                if type(item) is not self._usual_item:
                    self._check_level(item)
                if self._keys is not None:
                    self._check_key(item, record.key, self._keys)
            delivery.items = items
            if not items:
                delivery.filtered = reason_for(items)
        except UnreadableError as error:
            # Without its traceback, which would keep the parsed message alive.
            delivery.error = error.with_traceback(None)
            delivery.items = list(error.readable)
        return delivery

    def _check_level(self, item: Item) -> None:
        level, whole = self.config.level, isinstance(item, Dataset)
        if level is not None and whole == (level == IterationLevel.STREAM_BATCHES):
            found = "a whole session" if whole else "a single turn"
            raise UnreadableError(
                "wrong_shape", f"The message is {found}, but this topic's level is {level}."
            )

    def _check_key(
        self, item: Item, key: bytes | None, recent: OrderedDict[str, bytes | None]
    ) -> None:
        """Warn, once, when a session's turns may land on different partitions."""
        if isinstance(item, Dataset | LoneTurn):
            return
        known = recent.setdefault(item.metadata.session_id, key)
        if len(recent) > 10_000:
            recent.popitem(last=False)
        if key is None or key != known:
            self._keys = None
            log.warning(
                "Topic %r isn't keyed by session, so a session whose turns land on several "
                "partitions is scored in pieces. Make its producers use the session id as the "
                "key, give it one partition, or remove session_idle.",
                self.config.topic,
            )
