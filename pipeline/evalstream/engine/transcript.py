"""What has been said in a session so far."""

from evalstream.model.conversation import Batch, ChatMessage, exchange_of
from evalstream.model.turn import Turn
from evalstream.model.work import MaskedMessages, SessionWork

# Without a bound, a session's cost would grow with the square of its length.
HISTORY_TURNS = 100


class Transcript:
    __slots__ = ("_exchanges", "_places", "masked")

    def __init__(self) -> None:
        self._exchanges: list[tuple[str, str] | list[ChatMessage]] = []
        """Each is only its two texts until a later turn needs it, which for many is never."""
        self._places: dict[str, int] = {}
        self.masked: MaskedMessages = {}
        """With `redact`. Every later turn shows the same messages again."""

    def add(self, batch: Batch) -> None:
        """A repeated turn takes the place of its earlier self."""
        place = self._places.setdefault(batch.qa_id, len(self._exchanges))
        self._exchanges[place : place + 1] = [(batch.query, batch.assistant)]

    def before(self, batch: Batch) -> list[ChatMessage]:
        place = self._places.get(batch.qa_id, len(self._exchanges))
        history = []
        for at in range(max(0, place - HISTORY_TURNS), place):
            if isinstance(exchange := self._exchanges[at], tuple):
                exchange = self._exchanges[at] = exchange_of(*exchange)
            history += exchange
        return history


def turns_of(session: SessionWork) -> list[Turn]:
    """A session's turns as metrics see them, each with the earlier ones as its history."""
    transcript = Transcript()
    turns = []
    for work in session.turns:
        turns.append(Turn.of(session.metadata, work.batch, transcript.before(work.batch)))
        transcript.add(work.batch)
    return turns
