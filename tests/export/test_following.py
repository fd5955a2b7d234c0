"""`evalstream export` as a process, on Apache Kafka."""

import json
from contextlib import ExitStack

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from evalstream.kafka.client.cluster import Cluster
from evalstream.model.result import encode
from evalstream.model.stored import DeadLetter
from tests.support.exports import Collector, Hook, start_export, traced, write_config
from tests.support.made_up_results import ok, run
from tests.support.servers import Reply
from tests.support.topics import create_topic, kafka_config, produce, read_all, unique, wait_until


class Scene(ExitStack):
    def __init__(self, broker, folder, partitions):
        super().__init__()
        self.broker, self.folder, self.group = broker, folder, unique("group")
        self.topic = create_topic(broker, partitions)
        self.cluster = self.enter_context(Cluster(kafka_config(broker)))

    def configure(self, exports):
        kafka = kafka_config(self.broker, group_id=self.group, session_timeout=4)
        sections = {"kafka": kafka.model_dump(exclude_unset=True)}
        self.config = write_config(
            self.folder, exports, outputs={"results": self.topic}, **sections
        )

    def start(self):
        process = start_export(self.config)
        self.callback(process.kill)
        process.wait_ready()
        return process

    def publish(self, numbers):
        results = (traced(n, scores={"tone": ok(float(n % 10 != 0))}) for n in numbers)
        produce(self.broker, self.topic, [{"key": r.id, "value": encode(r)} for r in results])

    def lag(self, name):
        return self.cluster.lag(f"{self.group}-export-{name}", [self.topic])


def names(numbers):
    return {f"q{number}" for number in numbers}


def test_an_outage_a_wrong_key_and_a_sigkill_lose_nothing(apache_kafka, tmp_path):
    taken, failed, welcome = set(), unique("failed"), names(range(1, 61)) - {"q33"}

    def take(request):
        ids = {each["qa_id"] for each in request.json["data"]["results"]}
        return taken.update(ids) if ids <= welcome else Reply(status=422, body=b"Not that one")

    with Scene(apache_kafka, tmp_path, 2) as scene, Hook(take) as hook, Collector() as collector:
        scene.configure(
            {
                "hook": {"type": "webhook", "url": hook.url, "batch": 8, "rate": 1000},
                "logs": {"type": "otlp", "endpoint": collector.url},
                "failed": {"type": "topic", "topic": failed, "where": "scores.tone.passed=false"},
            }
        )
        scene.publish(range(1, 21))
        first = scene.start()
        wait_until(lambda: len(taken) == 20 and scene.lag("hook") == 0)

        hook.stop()
        scene.publish(range(21, 61))
        produce(apache_kafka, scene.topic, [b"not JSON"])
        wait_until(lambda: first.metric("export_up", export="hook") == 0)
        wait_until(lambda: scene.lag("logs") == scene.lag("failed") == 0)
        wait_until(lambda: first.metric("export_lag", export="hook") >= 40)
        assert first.metric("export_lag_seconds", export="hook") > 0
        assert (first.metric("export_up"), first.get("/readyz")[0]) == (2, 200)

        # It is killed with a request on its way.
        hook.respond, asked = Reply(stall=True), len(hook.requests)
        hook.start().wait_for(asked + 1)
        first.kill()
        assert scene.lag("hook") >= 40

        hook.respond = Reply(status=401)
        second = scene.start()
        wait_until(lambda: "hook is waiting: unauthorized (HTTP 401)" in second.log())
        assert second.metric("export_refused_total", export="hook", reason="rejected") == 0
        hook.respond = take
        wait_until(lambda: scene.lag("hook") == 0)
        assert taken == welcome
        assert second.metric("export_up", export="hook") == 1
        assert second.stop() == 0
        assert "Not that one" not in second.log()

        assert {facts["evalstream.qa_id"] for _, facts in collector.events} == names(range(1, 61))
        copies = [json.loads(record.value) for record in read_all(apache_kafka, failed)]
        assert {each["qa_id"] for each in copies} == names(range(10, 61, 10))
        assert copies[0]["query"] is None
        kept = read_all(apache_kafka, f"{scene.group}-export-hook-refused")
        letters = {
            letter.reason: letter for r in kept if (letter := DeadLetter.parse(r.header_pairs))
        }
        assert letters.keys() == {"rejected", "not_a_result"}
        assert letters["rejected"].detail == "HTTP 422: Not that one"

        welcome.add("q33")
        rescored = traced(33, scores={"tone": ok(0.75)}, scored=1000)
        produce(apache_kafka, scene.topic, [encode(rescored)])
        done = run("export", "--refused", "--to", "hook", "-c", scene.config)
        assert (done.exit_code, done.stdout) == (0, "hook: 1 sent, 0 refused.\n")
        assert hook.requests[-1].json["data"]["results"][0]["scores"]["tone"]["value"] == 0.75


def test_a_late_start_is_kept_and_what_retention_took_is_counted(apache_kafka, tmp_path):
    with Scene(apache_kafka, tmp_path, 1) as scene, Hook() as hook:
        scene.configure({"hook": {"type": "webhook", "url": hook.url, "start": "latest"}})
        scene.publish(range(1, 4))
        first = scene.start()
        wait_until(lambda: "follows partitions 0 of" in first.log())
        assert first.stop() == 0

        scene.publish(range(4, 9))
        admin = AdminClient({"bootstrap.servers": apache_kafka.bootstrap_servers})
        for deleted in admin.delete_records([TopicPartition(scene.topic, 0, 5)]).values():
            deleted.result()
        scene.cluster.add_partitions(scene.topic, 2)
        produce(apache_kafka, scene.topic, [{"value": encode(traced(9)), "partition": 1}])
        second = scene.start()
        hook.wait_for(4)
        assert {each["qa_id"] for each in hook.results} == names(range(6, 10))
        assert second.metric("export_offsets_lost_total") == 2


def test_a_server_that_fails_on_all_is_waited_for_and_on_one_is_not(apache_kafka, tmp_path):
    taken, welcome = set(), set()

    def take(request):
        ids = {each["qa_id"] for each in request.json["data"]["results"]}
        return taken.update(ids) if ids <= welcome else Reply(status=500, body=b"Oops")

    with Scene(apache_kafka, tmp_path, 1) as scene, Hook(take) as hook:
        scene.configure({"hook": {"type": "webhook", "url": hook.url, "rate": 1000}})
        scene.publish([1, 2])
        process = scene.start()
        wait_until(lambda: process.metric("export_failures_total") >= 2)
        assert (process.metric("export_refused_total"), scene.lag("hook")) == (0, 2)

        welcome |= names(range(2, 6))
        wait_until(lambda: taken == {"q2"})
        assert scene.lag("hook") == 2
        scene.publish([3, 4, 5])
        wait_until(lambda: scene.lag("hook") == 0)
        assert taken == welcome
        (kept,) = read_all(apache_kafka, f"{scene.group}-export-hook-refused")
        letter = DeadLetter.parse(kept.header_pairs)
        assert (json.loads(kept.value)["qa_id"], letter.reason) == ("q1", "rejected")
        assert letter.detail == "HTTP 500: Oops"
