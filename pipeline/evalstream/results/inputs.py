"""From a result back to the whole turn that it is of.

A result lacks the history, the system prompt and the tool calls, and often the context. Its
`source` says where the message was, and the message may still be there.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from evalstream.config import Config
from evalstream.engine.transcript import Transcript
from evalstream.errors import EvalstreamError
from evalstream.formats.files import read_file
from evalstream.formats.settings import TRACE, FileOptions, ReadOptions
from evalstream.kafka.client.reader import read_at
from evalstream.kafka.inputs import Input, schemas_for
from evalstream.metrics.text.masking import mask
from evalstream.model.conversation import (
    Batch,
    Dataset,
    Item,
    SessionMetadata,
    StreamedBatch,
    split,
)
from evalstream.model.result import FileSource, RecordSource, Result
from evalstream.model.text import mend

_Messages = Iterator[tuple[int, list[Item]]]
"""Each message's offset or line, and what it holds."""


class InputTurns:
    """Its calls block. What it finds is as it was sent: `redact` has not masked it."""

    def __init__(self, config: Config, reading: FileOptions | None = None) -> None:
        """`reading` is how files were read. By default, as `evaluate` reads them with no flags."""
        self._config = config
        first = config.input_for(sessions=False).model_dump(
            include=ReadOptions.model_fields.keys() - {"level"}
        )
        self._reading = reading or FileOptions(**first)

    def find(self, results: Iterable[Result]) -> dict[str, StreamedBatch | str]:
        """By result id: its turn, or else a sentence that says why it can't be had."""
        found: dict[str, StreamedBatch | str] = {}
        wanted: dict[tuple[str, int | None], dict[int, list[Result]]] = defaultdict(dict)
        for result in results:
            source = result.source
            if result.kind != "turn" or source is None:
                found[result.id] = "The result names no message of one turn."
            elif isinstance(source, RecordSource):
                wanted[source.topic, source.partition].setdefault(source.offset, []).append(result)
            elif isinstance(source, FileSource):
                wanted[source.file, None].setdefault(source.line, []).append(result)
        failures: dict[str, str] = {}
        for (name, partition), places in wanted.items():
            try:
                if name not in failures:
                    found.update(self._turns(name, partition, places))
            except EvalstreamError as error:
                failures[name] = str(error)  # The other partitions would wait as long to fail.
            gone = failures.get(name, f"{name} no longer has the message, or not as it was read.")
            for result in (result for own in places.values() for result in own):
                found.setdefault(result.id, gone)
        return found

    def _turns(
        self, name: str, partition: int | None, places: dict[int, list[Result]]
    ) -> Iterator[tuple[str, StreamedBatch | str]]:
        if partition is None:
            messages = self._lines(name, places)
        else:
            messages = self._records(name, partition, places)
        for place, items in messages:
            turns = [turn for item in items for turn in turns_of(item)]
            for result in places[place]:
                if sent := next((turn for turn in turns if _is_of(result, turn)), None):
                    yield result.id, _as_answered(result, sent)

    def _records(self, topic: str, partition: int, offsets: Collection[int]) -> _Messages:
        config = self._config
        entry = next((each for each in config.worker_inputs if each.topic == topic), None)
        if entry is None:
            raise EvalstreamError(f"The config has no input {topic!r}.")
        # Reading a few scattered turns says nothing of how the topic is keyed.
        entry = entry.model_copy(update={"session_idle": None})
        reader = Input(entry, config.limits, schemas_for(config))
        with closing(read_at(config.kafka, (topic, partition), offsets)) as records:
            for record in records:
                if not reader.is_ready(record):
                    asyncio.run(reader.ready(record, config.kafka.connect_timeout))
                yield record.offset, list(reader.read(record).items)

    def _lines(self, file: str, lines: Collection[int]) -> _Messages:
        try:
            if file == "-" or not Path(file).is_file():
                raise EvalstreamError(f"There is no file {file} here.")
            last = max(lines)
            for row in read_file(file, self._reading, self._config.limits):
                if row.source.line in lines:
                    yield row.source.line, row.items
                elif row.source.line > last and self._reading.format != TRACE:
                    return  # Only traces come in another order than their lines.
        except (OSError, ValueError) as error:
            raise EvalstreamError(f"{file} can't be read: {type(error).__name__}.") from None


def turns_of(item: Item) -> Iterator[StreamedBatch]:
    """A session's turns each carry their history."""
    if not isinstance(item, Dataset):
        yield item
        return
    transcript = Transcript()
    for turn in split(item):
        batch = turn.batch
        history = transcript.before(batch) if batch.history is None else batch.history
        transcript.add(batch)
        yield StreamedBatch(
            metadata=turn.metadata, batch=batch.model_copy(update={"history": history})
        )


def turn_in(result: Result) -> StreamedBatch | None:
    """As much of the turn as the result itself holds. None if it has no text."""
    if result.query is None or result.assistant is None:
        return None
    metadata = SessionMetadata(
        session_id=result.session_id,
        assistant_id=result.assistant_id or "",
        context=result.context or "",
        language=result.language,
    )
    batch = Batch(
        qa_id=result.qa_id or "",
        query=result.query,
        assistant=result.assistant,
        ground_truth_assistant=result.reference or "",
        attributes=result.attributes,
        model_call=result.model_call,
    )
    return StreamedBatch(metadata=metadata, batch=batch)


def _is_of(result: Result, turn: StreamedBatch) -> bool:
    """Ids may be a message's place, which another message has once a file or topic is replaced."""
    batch = turn.batch
    if (result.session_id, result.qa_id) != (turn.metadata.session_id, batch.qa_id):
        return False
    if result.runner is None and result.assistant_id != turn.metadata.assistant_id:
        return False
    texts = [(result.query, batch.query)]
    if result.runner is None:
        texts.append((result.assistant, batch.assistant))
    return all(_is_kept_of(kept, sent, result.clipped) for kept, sent in texts)


def _is_kept_of(kept: str | None, sent: str, clipped: bool) -> bool:
    """A result may hold a text as it was sent, masked, cut short or not at all."""
    if kept is None or kept == sent:
        return True
    forms = mend([sent, mask(sent)])
    return kept in forms or (clipped and any(f.startswith(kept.removesuffix("…")) for f in forms))


def _as_answered(result: Result, sent: StreamedBatch) -> StreamedBatch | str:
    """A runner's answer is not in the message, whose tool calls are not the runner's."""
    if result.runner is None:
        return sent
    if not result.runner.success or result.assistant is None:
        return "A runner was asked, and the result doesn't hold its answer."
    answer: dict[str, object] = {
        "assistant": result.assistant,
        "agentic": {},
        "logprobs": {},
        "model_call": None,
    }
    return StreamedBatch(
        metadata=sent.metadata.model_copy(update={"assistant_id": result.assistant_id or ""}),
        batch=sent.batch.model_copy(update=answer),
    )
