"""Noticing different turns under one id, whose results would replace each other."""

import logging

from evalstream.model.conversation import Batch, Dataset, Item, LoneTurn, StreamedBatch, batches_of
from evalstream.model.result import short_hash

log = logging.getLogger("evalstream")

# A producer that repeats ids goes on doing so. Watching every message would slow decoding by a
# fifth, so after each stretch of turns, many messages pass unseen.
_STRETCH = 5_000
_REST = 100_000
_MOST_IN_FILES = 1_000_000
_HALF = 2**30

_REPEATED = "has the id of an earlier turn with another question"
_MERGED = f"{_REPEATED}, so one result replaces the other."
_RENAMED = f"{_REPEATED}. Such ids get a suffix, as in 7~a1b2c3d4e5f6."
_ANSWERED_TWICE = "has the id and question of an earlier turn, whose result it replaces."


class Ids:
    """For a stream, whose ids must not depend on what one process has seen. So it only warns."""

    def __init__(self) -> None:
        # Hashes take little room, and hold no text.
        self._seen: dict[int, int] = {}
        self._warned: set[str] = set()
        self._watched = self._resting = 0

    def check(self, items: list[Item], origin: str) -> None:
        if self._resting:
            self._resting -= 1
            return
        for item in items:
            for batch in batches_of(item):
                asked = hash(batch.query)
                if self._seen.setdefault(_key(item, batch), asked) != asked:
                    self._warn(origin, _MERGED)
                self._watched += 1
        if self._watched >= _STRETCH:
            self._seen.clear()
            self._watched, self._resting = 0, _REST

    def _warn(self, origin: str, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning(
                "%s %s Name a field that tells turns apart with `fields: {id: PATH}` or "
                "--field id=PATH. Others like it go unlogged.",
                *(origin, problem),
            )


class FileIds(Ids):
    """Files are read in one order, so a later turn can be given an id of its own."""

    def check(self, items: list[Item], origin: str) -> None:
        for item in items:
            batches = batches_of(item)
            taken = [batch for batch in batches if self._is_taken(item, batch, origin)]
            if not taken:
                continue
            self._warn(origin, _RENAMED)
            if isinstance(item, Dataset) and (stem := _stem(item)):
                _rename_session(item, stem)
            else:
                for batch in taken:
                    if isinstance(item, LoneTurn):
                        item.metadata.session_id += _suffix([batch])
                    batch.qa_id += _suffix([batch])
            for batch in taken:  # A new id can be answered twice too.
                self._is_taken(item, batch, origin)

    def _is_taken(self, item: Item, batch: Batch, origin: str) -> bool:
        key = _key(item, batch)
        asked, answer = hash(_question(batch)) % _HALF, hash(batch.assistant) % _HALF
        both = asked * _HALF + answer
        look_up = self._seen.setdefault if len(self._seen) < _MOST_IN_FILES else self._seen.get
        if (first := look_up(key, both)) == both:
            return False
        first_asked, first_answer = divmod(first, _HALF)
        # A blank answer hashes to 0, and the turn is only being completed.
        if first_asked == asked and first_answer not in (answer, 0):
            self._warn(origin, _ANSWERED_TWICE)
        return first_asked != asked


def _key(item: Item, batch: Batch) -> int:
    session = item.metadata if isinstance(item, StreamedBatch) else item
    return hash((batch.qa_id, session.session_id, session.assistant_id))


def _question(batch: Batch) -> str:
    """With what led up to it, since "Yes" asks something else in each conversation."""
    if not batch.history:
        return batch.query
    return "\n".join([*(message["content"] for message in batch.history), batch.query])


def _stem(session: Dataset) -> str | None:
    """The id of the record, if its turns are only numbered after it, as in `ID#1`."""
    stem = session.conversation[0].qa_id.rpartition("#")[0]
    return stem if all(b.qa_id.startswith(f"{stem}#") for b in session.conversation) else None


def _rename_session(session: Dataset, stem: str) -> None:
    """All of it, since two conversations may well share a "Thanks" in the same place."""
    renamed = stem + _suffix(session.conversation)
    if session.session_id == stem:
        session.session_id = renamed
    for batch in session.conversation:
        batch.qa_id = renamed + batch.qa_id.removeprefix(stem)


def _suffix(batches: list[Batch]) -> str:
    return "~" + short_hash([_question(batch) for batch in batches], digits=12)
