"""The retriever for live sources."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterator
from contextlib import aclosing
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from evalstream.coroutines import run_at_once
from evalstream.engine.ports import Source
from evalstream.errors import ConfigError, UnreadableError
from evalstream.formats.custom import Format
from evalstream.formats.decoder import Decoder
from evalstream.formats.settings import TRACE, ReadOptions, SizeLimits
from evalstream.model.conversation import Item, IterationLevel, LoneTurn
from evalstream.model.work import Delivery
from evalstream.options import settings_from
from evalstream.retrievers.base import Retriever, RetrieverSource, for_any_reader, log
from evalstream.retrievers.blocking import EitherWay, Items, iterate

# Decoding several messages in a row is a fifth faster than decoding each between the scoring of
# others, since the processor keeps the decoder's code in its cache.
_DECODE_TOGETHER = 32
_DECODE_BYTES = 2**20

Ack = TypeVar("Ack", bound=Callable[..., Coroutine[Any, Any, None]])


class QueueRetriever(Retriever):
    """Turns a queue's raw messages into turns and sessions. Write `_consume_queue`, and `ack`.

    `session_id` and `assistant_id` are fallbacks for messages that name none. `format`
    and the other keywords say how to read messages, as for a topic.
    """

    queue_url: str | None = None
    session_id: str | None = None
    assistant_id: str | None = None
    _reading = ReadOptions()
    _more_ready = False
    """`_consume_queue` can yield another message without waiting."""

    def __init__(
        self,
        queue_url: str | None = None,
        session_id: str | None = None,
        assistant_id: str | None = None,
        *,
        format: str | Format | type[Format] | None = None,
        fields: dict[str, Any] | None = None,
        where: Any = None,
        text_format: str | None = None,
        ignore_parts: list[str] | None = None,
        trace_idle: float | None = None,
        trace_linger: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.queue_url = queue_url
        self.session_id = session_id
        self.assistant_id = assistant_id
        self._reading = settings_from(
            ReadOptions,
            format=format,
            fields=fields,
            where=where,
            text_format=text_format,
            ignore_parts=ignore_parts,
            trace_idle=trace_idle,
            trace_linger=trace_linger,
        )

    @property
    def iteration_level(self) -> IterationLevel:
        return IterationLevel.STREAM_BATCHES

    def _consume_queue(self) -> Items[Any]:
        """Yield raw messages, for ever if need be. May be a generator or an async generator."""
        raise NotImplementedError(f"{type(self).__name__} must define _consume_queue()")

    def payload(self, message: Any) -> Any:
        """The JSON text or mapping inside a message that also carries a receipt for `ack`."""
        return message

    def ack(self, message: Any) -> Any:
        """Called once a message's results have been handed on, in any order. May be async."""

    def load_dataset(self) -> Items[Any]:
        """The queue's items, for a reader other than evalstream. Nothing is acknowledged."""
        if self._reading.format == TRACE:
            raise ConfigError(
                "Traces are gathered by evalstream's `stream` and `evaluate`. "
                "With format='trace', load_dataset() has no turns to give."
            )
        messages = self._consume_queue()
        if isinstance(messages, AsyncIterable):
            return EitherWay(self._aitems(messages))
        return self._items(messages)

    def _items(self, messages: Any) -> Iterator[Item]:
        for message in messages:
            delivery = self._read(message)
            if delivery.error is not None:
                self._report_now(message, delivery.error)
            yield from map(for_any_reader, delivery.items)

    async def _aitems(self, messages: AsyncIterable[Any]) -> AsyncGenerator[Item, None]:
        reports = RetrieverSource(self)
        async with aclosing(iterate(lambda: messages, ahead=1)) as each:
            async for message in each:
                delivery = self._read(message)
                if report := reports.settle(delivery):
                    await report
                for item in delivery.items:
                    yield for_any_reader(item)

    def _as_source(self) -> Source:
        if type(self).load_dataset is QueueRetriever.load_dataset:
            return QueueSource(self)
        if type(self).ack is not QueueRetriever.ack:
            log.warning(
                "%s writes load_dataset(), so evalstream never sees its messages and can't call "
                "ack(). Write only _consume_queue(), and payload() to reshape a message.",
                type(self).__name__,
            )
        return RetrieverSource(self)

    def _read(self, message: Any) -> Delivery:
        try:
            payload = self.payload(message)
        except Exception as error:
            # Raised, it would end every run, since the queue delivers the message again.
            code = error.code if isinstance(error, UnreadableError) else "wrong_shape"
            origin = self._origin_of_message(message)
            detail = f"{origin}: payload() failed with {type(error).__name__}."
            return Delivery([], message, UnreadableError(code, detail, str(error)))
        delivery = self._delivery_from_payload(message, payload)
        delivery.message = message
        delivery.items = self._at_level(delivery.items)
        if self.session_id:
            for item in delivery.items:
                if isinstance(item, LoneTurn):
                    item.metadata.session_id = self.session_id
        return delivery

    def _delivery_from_payload(self, message: Any, payload: Any) -> Delivery:
        """A queue whose messages say where and when they were sent overrides this, and the next."""
        return self._decode(payload, self._origin_of_message(message))

    def _origin_of_message(self, message: Any) -> str:
        return next(self._origins)

    @cached_property
    def _origins(self) -> Iterator[str]:
        """Stand-ins for missing ids. A queue has no offsets, so they must differ between runs."""
        run = uuid.uuid4().hex[:12]
        return (f"queue:{run}:{number}" for number in count(1))

    @cached_property
    def _decoder(self) -> Decoder:
        given = {"level": IterationLevel(self.iteration_level), "assistant_id": self.assistant_id}
        update = {name: value for name, value in given.items() if value}
        return Decoder(self._reading.model_copy(update=update), SizeLimits())


def never_waits(ack: Ack) -> Ack:
    """Marks an async `ack` that only takes a note, and so needs no task."""
    vars(ack)["never_waits"] = ack  # Itself, since a decorator copies the mark to its wrapper.
    return ack


class QueueSource(RetrieverSource):
    """Reads a QueueRetriever's raw messages, and acknowledges them."""

    _retriever: QueueRetriever

    def __init__(self, retriever: QueueRetriever) -> None:
        super().__init__(retriever)
        self._acks = type(retriever).ack is not QueueRetriever.ack
        ack = getattr(retriever.ack, "__func__", retriever.ack)
        self._acks_at_once = getattr(ack, "never_waits", None) is ack

    async def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        retriever, arrived = self._retriever, []
        async with aclosing(iterate(retriever._consume_queue, ahead)) as messages:
            self._waiting = True
            async for message in messages:
                arrived.append(message)
                if retriever._more_ready and len(arrived) < min(ahead, _DECODE_TOGETHER):
                    continue
                self._waiting = False
                unread = iter(arrived)
                while deliveries := self._decode_some(unread):
                    for delivery in deliveries:
                        yield delivery
                self._waiting, arrived = True, []

    def _decode_some(self, messages: Iterator[Any]) -> list[Delivery]:
        """The engine's limits don't count them yet, and decoding may swell a message a lot."""
        deliveries, size = [], 0
        for message in messages:
            deliveries.append(delivery := self._retriever._read(message))
            if (size := size + delivery.footprint()) > _DECODE_BYTES:
                break
        return deliveries

    def settle(self, delivery: Delivery) -> Coroutine[Any, Any, None] | None:
        if not self._acks:
            return super().settle(delivery)
        if self._acks_at_once and delivery.error is None:
            run_at_once(self._retriever.ack(delivery.message))
            return None
        return self._report_and_ack(delivery)

    async def _report_and_ack(self, delivery: Delivery) -> None:
        if report := super().settle(delivery):
            await report
        await self._call(self._retriever.ack, delivery.message)
