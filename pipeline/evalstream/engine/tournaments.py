"""Finding the assistants that answered the same questions, where there are no shadows."""

import logging
from collections import OrderedDict
from collections.abc import Hashable

from evalstream.model.turn import Turn
from evalstream.model.work import SessionWork

log = logging.getLogger("evalstream")


def answered(session: SessionWork) -> bool:
    """Only an assistant that answered every question competes."""
    turns = [Turn.of(session.metadata, work.batch) for work in session.turns]
    return bool(turns) and all(turn.answered for turn in turns)


class Entrants:
    """Answers wait here for opponents until the source ends, or until there are too many."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._groups: OrderedDict[Hashable, dict[str, tuple[int, SessionWork]]] = OrderedDict()
        self._size = 0
        self._warned = False

    def enter(self, arrival: int, session: SessionWork) -> None:
        """An assistant's first entry stands, so no one meets their own duplicate."""
        if not answered(session):
            return
        # Ids alone won't do: unrelated sessions often number their turns alike.
        questions = tuple((work.batch.qa_id, work.batch.query) for work in session.turns)
        group = self._groups.setdefault((session.options.namespace, questions), {})
        assistant = session.metadata.assistant_id
        self._size += assistant not in group
        if assistant not in group or arrival < group[assistant][0]:
            group[assistant] = arrival, session

    def take(self, *, all_of_them: bool) -> list[SessionWork] | None:
        """The contestants of the oldest tournament that is due, in order of arrival."""
        while self._size > (0 if all_of_them else self._limit):
            _, group = self._groups.popitem(last=False)
            self._size -= len(group)
            if len(group) > 1:
                return [entry for _, entry in sorted(group.values(), key=lambda pair: pair[0])]
            if not all_of_them and not self._warned:
                self._warned = True
                log.warning(
                    "More than %d answers are waiting for an opponent, so the oldest get no "
                    "tournament. Raise open_sessions, or put a question's answers together.",
                    self._limit,
                )
        return None
