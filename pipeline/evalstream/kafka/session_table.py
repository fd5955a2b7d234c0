"""Open sessions' turns in a Faust table, and the changelog that brings them back.

An entry is one scored turn, keyed by its place in the input. After a crash, entries below the
committed offset are restored and the rest are read again, so every turn counts once.

A worker that has lost a partition may not know it yet, and write turns of a session that its
successor has closed. So each key also names its writer, and each commit lists the partition's
latest writers and the offsets where they took over. Kafka refuses a former owner's commit, so
that list tells whose entry for an offset counts.
"""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping, MutableMapping, Sequence

from evalstream.engine.ports import TurnStore
from evalstream.kafka.clipping import clip
from evalstream.kafka.producer import Producer, Write
from evalstream.kafka.reader import KafkaRecord
from evalstream.model.work import Delivery

_WRITERS_LISTED = 32
_KEY = re.compile(r"[\w.-]+:\d+:\d+:\d+:\w+", re.ASCII)


def changelog_topic(group: str, topic: str) -> str:
    name = f"{group}-{topic}"
    legal = re.sub(r"[^a-zA-Z0-9._-]", "_", name)
    if legal != name or len(name) > 239:
        # A group's name may be any text, and a topic's only 249 of those characters.
        legal = f"{legal[:230]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"{legal}-changelog"


class SessionTable(TurnStore):
    durable = True

    def __init__(
        self, group: str, tables: Mapping[str, MutableMapping[str, bytes]], producer: Producer
    ) -> None:
        """`tables` has each gathered topic's table data."""
        self._group = group
        self._tables = tables
        self._producer = producer
        self._writer = secrets.token_hex(4)
        self._closed: list[Sequence[str]] = []
        self._deletions: list[asyncio.Future[None]] = []
        for table in tables.values():
            table.clear()

    def new_key(self, delivery: Delivery, index: int) -> str:
        return f"{delivery.source}:{index}:{self._writer}"

    def put(self, key: str, turn: bytes) -> asyncio.Future[None]:
        write = self._write(key, turn)
        stored = self._producer.send(write)
        # Clipped, if it had to be: the table holds what a recovery would find.
        self._tables[_place(key)[0]][key] = write.value or turn
        return stored

    def get(self, key: str) -> bytes:
        return self._tables[_place(key)[0]][key]

    def drop(self, keys: Sequence[str]) -> None:
        for key in keys:
            del self._tables[_place(key)[0]][key]
        self._closed.append(keys)

    def apply(self, topic: str, changes: Iterable[KafkaRecord]) -> None:
        """Take in records of a topic's changelog. Raises ValueError for one that isn't ours."""
        table = self._tables[topic]
        for change in changes:
            key = (change.key or b"").decode()
            if change.value is None:
                table.pop(key, None)
            elif _KEY.fullmatch(key) and _place(key)[:2] == (topic, change.partition):
                table[key] = change.value
            else:
                raise ValueError(key)

    def take_over(self, topic: str, commits: Mapping[int, tuple[int, str]]) -> dict[int, list[str]]:
        """Each partition's keys that count, in order, given its committed offset and note.
        The others are deleted."""
        keys: dict[int, list[str]] = {partition: [] for partition in commits}
        writers = {partition: _writers(note) for partition, (_, note) in commits.items()}
        for place, key in sorted((_place(key), key) for key in self._tables[topic]):
            _, partition, offset, _, writer = place
            if offset < commits[partition][0] and _counts(writer, offset, writers[partition]):
                keys[partition].append(key)
            else:
                del self._tables[topic][key]
                self._delete([key])
        return keys

    def note(self, offset: int, earlier: str) -> str:
        """What to commit beside the offsets of a partition that was taken over at `offset`."""
        writers = [(self._writer, offset), *_writers(earlier)][:_WRITERS_LISTED]
        return " ".join(f"{writer}@{start}" for writer, start in writers)

    def committed(self, offsets: Mapping[tuple[str, int], int]) -> None:
        """Delete from the changelog the closed sessions that no crash can replay a part of."""
        waiting, self._closed = self._closed, []
        for keys in waiting:
            topic, partition, offset, *_ = _place(keys[-1])
            if offset < offsets[topic, partition]:
                self._delete(keys)
            else:
                self._closed.append(keys)
        done = [deletion for deletion in self._deletions if deletion.done()]
        self._deletions = [deletion for deletion in self._deletions if not deletion.done()]
        for deletion in done:
            deletion.result()

    async def flush(self) -> None:
        await asyncio.gather(*self._deletions)

    def _delete(self, keys: Sequence[str]) -> None:
        self._deletions += [self._producer.send(self._write(key, None)) for key in keys]

    def _write(self, key: str, value: bytes | None) -> Write:
        topic, partition, *_ = _place(key)
        changelog = changelog_topic(self._group, topic)
        return Write(
            changelog, key.encode(), value, _shrink if value else None, partition=partition
        )


def _place(key: str) -> tuple[str, int, int, int, str]:
    topic, partition, offset, index, writer = key.split(":")
    return topic, int(partition), int(offset), int(index), writer


def _writers(note: str) -> list[tuple[str, int]]:
    """The latest first. A tool that resets offsets leaves none."""
    return [(writer, int(start)) for writer, start in re.findall(r"(\w+)@(\d+)", note)]


def _counts(writer: str, offset: int, writers: Sequence[tuple[str, int]]) -> bool:
    """Unless a later writer took over at or before the offset."""
    for listed, start in writers:
        if listed == writer:
            break
        if start <= offset:
            return False
    return True


def _shrink(write: Write, limit: int) -> None:
    write.value = clip(write.value or b"", limit - len(write.key or b""), clipped=True)
