"""Which work a replay takes on."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from evalstream.model.conversation import SessionMetadata


@dataclass(frozen=True)
class Selection:
    """A filter that is empty lets everything through."""

    since: datetime | None = None
    until: datetime | None = None
    topics: Collection[str] = ()
    assistants: Collection[str] = ()
    sessions: Collection[str] = ()
    reasons: Collection[str] = ()
    limit: int | None = None

    def has_time(self, seconds: float) -> bool:
        early = self.since is not None and seconds < self.since.timestamp()
        return not early and (self.until is None or seconds < self.until.timestamp())

    def has_topic(self, topic: str | None) -> bool:
        return not self.topics or topic in self.topics

    def has_reason(self, codes: Collection[str]) -> bool:
        return not self.reasons or any(code in self.reasons for code in codes)

    def has_any(self, sessions: Collection[SessionMetadata]) -> bool:
        return not (self.assistants or self.sessions) or any(
            (not self.assistants or session.assistant_id in self.assistants)
            and (not self.sessions or session.session_id in self.sessions)
            for session in sessions
        )
