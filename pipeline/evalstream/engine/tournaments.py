"""Finding the assistants that answered the same questions, where there are no shadows."""

import logging
from collections import OrderedDict
from collections.abc import Hashable, Iterable

from evalstream.model.settings import WorkLimits
from evalstream.model.turn import Turn
from evalstream.model.work import SessionWork

log = logging.getLogger("evalstream")

# What a scored turn takes in memory beside its text.
_TURN_BYTES = 4096


def answered(session: SessionWork) -> bool:
    """Only an assistant that answered every question competes."""
    turns = [Turn.of(session.metadata, work.batch) for work in session.turns]
    return bool(turns) and all(turn.answered for turn in turns)


class Entrants:
    """Answers wait here for opponents until the source ends, or until there are too many."""

    def __init__(self, limits: WorkLimits) -> None:
        self._limits = limits
        self._groups: OrderedDict[Hashable, dict[str, SessionWork]] = OrderedDict()
        self._entries = self._bytes = 0
        self._warned = False

    def enter(self, session: SessionWork) -> None:
        """An assistant's first entry stands, so no one meets their own duplicate."""
        if not answered(session):
            return
        # Ids alone won't do: unrelated sessions often number their turns alike.
        questions = tuple((work.batch.qa_id, work.batch.query) for work in session.turns)
        group = self._groups.setdefault((session.options.namespace, questions), {})
        assistant = session.metadata.assistant_id
        if (entered := group.get(assistant)) is None or session.arrival < entered.arrival:
            self._count([entered] if entered else [], -1)
            session.queued_bytes = session.footprint() + _TURN_BYTES * len(session.turns)
            group[assistant] = session
            self._count([session], +1)

    def take(self, *, all_of_them: bool) -> list[SessionWork] | None:
        """The contestants of the oldest tournament that is due, in order of arrival."""
        limits = self._limits
        while self._groups and (
            all_of_them
            or self._entries > limits.open_sessions
            or self._bytes > limits.open_sessions_bytes
        ):
            _, group = self._groups.popitem(last=False)
            self._count(group.values(), -1)
            if len(group) > 1:
                return sorted(group.values(), key=lambda session: session.arrival)
            if not all_of_them and not self._warned:
                self._warned = True
                log.warning(
                    "Too many answers are waiting for an opponent, so the oldest get no "
                    "tournament. Raise open_sessions and open_sessions_bytes, or put a "
                    "question's answers together."
                )
        return None

    def _count(self, sessions: Iterable[SessionWork], sign: int) -> None:
        for session in sessions:
            self._entries += sign
            self._bytes += sign * session.queued_bytes
