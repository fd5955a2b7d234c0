"""Noticing that an input topic was deleted and made again, so that its old offsets mean nothing.

Kafka gives each topic an id when it is made. A process that was running sees the id change. For
one that wasn't, every commit's note lists the ids of all the group's inputs. It lists all of them
because Kafka forgets a deleted topic's own commits, and only the other inputs' can still tell.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from functools import partial

from evalstream.kafka.client.cluster import Cluster, TopicFacts
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.record import TopicPartition
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.settings import KafkaConfig

log = logging.getLogger("evalstream")

_LIST = re.compile(r" ?\btopics=(\S*)")
# Each takes 18 bytes, and by default Kafka refuses a note of more than 4,096.
_MOST_LISTED = 100


class TopicWatch:
    """Outlives assignments, since deleting a topic and making it again each end one."""

    def __init__(
        self,
        kafka: KafkaConfig,
        topics: Collection[str],
        on_lost: Callable[[str, int], None] = lambda topic, offsets: None,
        on_recreated: Callable[[str], None] = lambda topic: None,
    ) -> None:
        self.topics = list(topics)
        self.on_lost, self.on_recreated = on_lost, on_recreated
        self.facts: dict[str, TopicFacts] = {}
        """As of the last `refresh`. A topic that was missing then is absent."""
        self.recreated: set[str] = set()
        """The topics that are known to have replaced one that the group read."""
        self.unfinished: dict[str, int] = {}
        """By topic, the offsets that the last assignment to have it left undone."""
        self._kafka = kafka
        self._ids: dict[str, str] = {}
        self._former_ids: dict[str, str] = {}
        self._missing: set[str] = set()
        self._thread = ClientThread()
        self._cluster: Cluster | None = None
        self._cluster_id: str | None = None

    async def close(self) -> None:
        await self._thread.aclose(patience=1)

    async def changed(self) -> set[str]:
        """The topics that have been made again since the last `refresh`."""
        return self._changed(await self._describe())

    async def refresh(self) -> None:
        """Take the topics as they are now, and report those that have been made again."""
        self.facts = await self._describe()
        for topic in self._changed(self.facts):
            self._former_ids[topic] = self._ids[topic]
            self._report(topic)
        for topic, facts in self.facts.items():
            self.unfinished.pop(topic, None)
            if facts.id is not None:
                self._ids[topic] = facts.id

    def stamped(self, note: str, topic: str) -> str:
        """A note for a commit on a topic, with today's list in place of any other."""
        ids = sorted(self._ids.items(), key=lambda entry: entry[0] != topic)[:_MOST_LISTED]
        listed = ",".join(f"{self._name(each)}:{_short(its_id)}" for each, its_id in ids)
        plain = _LIST.sub("", note)
        return f"{plain} topics={listed}".lstrip() if listed else plain

    def is_current(self, topic: str, note: str) -> bool:
        """Whether a commit with this note is about today's topic. One that doesn't say, as those
        of version 0.1 and of Kafka's tools don't, is trusted unless the topic is known to be new.
        """
        lists = self._lists_current(topic, note)
        return topic not in self.recreated if lists is None else lists

    def learn(self, notes: Mapping[TopicPartition, str]) -> None:
        """Report the topics that the group's commits know only by an earlier id.

        Kafka forgets a deleted topic's commits. So if one has a commit with no list, someone has
        set that offset since, and it stands.
        """
        for topic in self._ids.keys() - self.recreated:
            own = self._verdicts(topic, (note for name, note in notes.items() if name[0] == topic))
            if own <= {False} and False in self._verdicts(topic, notes.values()):
                self._report(topic)

    def _verdicts(self, topic: str, notes: Iterable[str]) -> set[bool | None]:
        return {self._lists_current(topic, note) for note in set(notes)}

    def _lists_current(self, topic: str, note: str) -> bool | None:
        """None if the note doesn't list the topic, or the broker gives no ids."""
        listed = re.search(rf"\b{self._name(topic)}:(\w+)", "".join(_LIST.findall(note)))
        if listed is None or topic not in self._ids:
            return None
        return listed[1] == _short(self._ids[topic])

    def _name(self, topic: str) -> str:
        """A topic that is mirrored to another cluster has a new id there, and offsets that are
        right all the same. So a note speaks only for the cluster that it was written on."""
        return _short(f"{self._cluster_id} {topic}")

    def _changed(self, facts: Mapping[str, TopicFacts]) -> set[str]:
        return {
            topic
            for topic, now in facts.items()
            if now.id is not None and now.id != self._ids.get(topic, now.id)
        }

    def _report(self, topic: str) -> None:
        self.recreated.add(topic)
        self.on_recreated(topic)
        if lost := self.unfinished.pop(topic, 0):
            self.on_lost(topic, lost)
        log.error(
            "Topic %r was deleted and made again, so it is read from its start. %s. Sessions "
            "that were open on it get no result.",
            topic,
            f"At least {lost:,} offsets of the old one were unfinished, and are lost"
            if lost
            else "Whatever was unread on the old one is lost",
        )

    async def _describe(self) -> dict[str, TopicFacts]:
        if self._cluster is None:
            self._cluster = await self._thread.open(partial(Cluster, self._kafka))
            self._cluster_id = self._cluster.id
        try:
            found = await self._thread.call(partial(self._cluster.describe, self.topics))
        except KafkaFailure as error:
            if error.code != "refused":
                raise
            # This client has logged in before. A connection that is closed while it logs in again,
            # as when its token expires, looks like a refusal too.
            raise KafkaFailure("unanswered", error.detail) from None
        if self._changed(found):
            cluster_id = await self._thread.call(self._ask_cluster_id)
            if cluster_id != self._cluster_id:
                log.warning(
                    "The brokers are those of another cluster now. Its offsets are trusted."
                )
                self._cluster_id = cluster_id
                self._ids = {topic: now.id for topic, now in found.items() if now.id is not None}
        missing = set(self.topics) - found.keys()
        for topic in missing - self._missing:
            log.warning("The input topic %r is missing. Waiting for it to come back.", topic)
        self._missing = missing
        # A broker that is behind the others may still give the old topic.
        return {t: now for t, now in found.items() if now.id != self._former_ids.get(t, "")}

    def _ask_cluster_id(self) -> str | None:
        with closing(Cluster(self._kafka)) as cluster:
            return cluster.id


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
