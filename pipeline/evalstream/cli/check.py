"""`evalstream check`: whether a worker with this config would work, and what to fix if not."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import click

from evalstream.assembly import Assembly, assemble
from evalstream.cli import logs
from evalstream.cli.options import config_option
from evalstream.cli.sampling import show_sample
from evalstream.config import Config, load_config
from evalstream.errors import EvalstreamError, suggest
from evalstream.export.catalog import destination_for
from evalstream.formats.where import Where
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.errors import Right
from evalstream.kafka.registry.schemas import Schemas
from evalstream.kafka.settings import RegistryConfig
from evalstream.llm.judge import Judge
from evalstream.model.conversation import Batch
from evalstream.model.text import one_line
from evalstream.runners.supervised import SupervisedRunner
from evalstream.telemetry.settings import HttpConfig
from evalstream.worker.changelog import changelog_topic
from evalstream.worker.topics import create_changelog

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}
_WILL_CREATE = "missing; the worker will create it."


@click.command()
@config_option
@click.option(
    "--sample",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Also show how each input's last N messages are understood.",
)
def command(config_path: Path | None, sample: int | None) -> None:
    """Test a config against the broker, the Schema Registry, judges, runners and exports.

    Nothing on the cluster is changed. Each judge and runner gets one short question, and each
    export's destination a request with no score in it.
    """
    logs.start_logging()
    config = load_config(config_path)
    assembly = assemble(config)
    findings = _Findings()
    findings.say("ok", "Config", f"metrics {', '.join(each.name for each in assembly.metrics)}.")
    _check_port(config.http, findings)
    readable = _check_kafka(config, findings)
    if registry := config.schema_registry:
        findings.attempt("Schema Registry", partial(_check_registry, registry, findings))
    asyncio.run(_check_services(assembly, findings))
    asyncio.run(_check_exports(config, findings))
    for entry in config.inputs:
        if sample and entry.topic in readable:
            click.echo()
            subject = f"Sample of {entry.topic}"
            warn = partial(findings.say, "warn", subject)
            show = partial(show_sample, config, entry, assembly.metrics, sample, warn)
            findings.attempt(subject, show)
    if count := findings.failures:
        click.echo(f"\n{count} problem{'s' * (count != 1)} to fix.")
        click.get_current_context().exit(1)
    click.echo("\nReady to run `evalstream worker`.")


class _Findings:
    def __init__(self) -> None:
        self.failures = 0

    def say(self, status: str, subject: str, text: str) -> None:
        self.failures += status == "FAIL"
        mark = click.style(f"{status:<4}", fg=_COLOURS[status])
        colour = False if os.environ.get("NO_COLOR") else None
        click.echo(f"{mark}  {one_line(f'{subject}: {text}', 1000)}", color=colour)

    def attempt(self, subject: str, test: Callable[[], str]) -> bool:
        """Report what a test says of its success, or the error that it raises."""
        try:
            self.say("ok", subject, test())
        except EvalstreamError as error:
            self.say("FAIL", subject, str(error))
            return False
        return True


def _check_port(http: HttpConfig, findings: _Findings) -> None:
    """Only a warning: what holds the port may be the worker itself."""
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        socket.create_server((http.host, http.port), family=family).close()
    except OSError:
        advice = "Unless a worker has it, change http.port or http.host."
        findings.say("warn", "HTTP", f"can't listen on {http.host}:{http.port}. {advice}")


def _check_kafka(config: Config, findings: _Findings) -> set[str]:
    """Gives the inputs that exist and may be read."""
    kafka = config.kafka
    try:
        cluster = Cluster(kafka)
    except EvalstreamError as error:
        findings.say("FAIL", "Kafka", str(error))
        return set()
    readable: set[str] = set()

    def topic(name: str, *rights: Right) -> str:
        if (count := cluster.partition_count(name)) is None:
            cluster.create_topic(name, validate_only=True)
            return _WILL_CREATE
        for right in rights:
            cluster.require_topic_right(right, name)
            if right == "Read":
                readable.add(name)
        return f"{count} partition{'s' * (count != 1)}."

    def changelog(name: str, source: str) -> str:
        count, wanted = cluster.partition_count(name), cluster.partition_count(source)
        if count is None:
            if caveat := create_changelog(cluster, name, wanted, validate_only=True):
                findings.say("warn", f"Changelog {name}", caveat)
            return _WILL_CREATE
        cluster.require_topic_right("Read", name)
        if wanted and count < wanted and not kafka.create_topics:
            raise EvalstreamError(f"It has {count} partitions, and needs {wanted} like its input.")
        return topic(name, "Write")

    def group() -> str:
        cluster.require_group_right(kafka.group_id, thorough=True)
        return f"a backlog of {cluster.lag(kafka.group_id, readable):,}."

    def export_group(name: str) -> str:
        cluster.require_group_right(config.export_group(name), thorough=True)
        topic(config.refused_topic(name), "Write")
        if cluster.partition_count(config.outputs.results) is not None:
            cluster.require_topic_right("Read", config.outputs.results)
        return f"may read the results, and keep refused ones in {config.refused_topic(name)}."

    with cluster:
        brokers = f"{cluster.brokers} broker{'s' * (cluster.brokers != 1)}"
        findings.say("ok", "Kafka", f"{brokers} at {kafka.bootstrap_servers}.")
        if kafka.sasl and not kafka.tls and not kafka.sasl.mechanism.startswith("SCRAM"):
            findings.say("warn", "Kafka", "the login is sent unencrypted. Set kafka.tls.")
        for entry in config.worker_inputs:
            if entry.topic in config.turn_topics.values():
                test = partial(topic, entry.topic, "Read", "Write")
                findings.attempt(f"Turns {entry.topic}", test)
            else:
                findings.attempt(f"Input {entry.topic}", partial(topic, entry.topic, "Read"))
            if entry.has_changelog:
                name = changelog_topic(kafka.group_id, entry.topic)
                findings.attempt(f"Changelog {name}", partial(changelog, name, entry.topic))
        for name in config.written_topics:
            findings.attempt(f"Output {name}", partial(topic, name, "Write"))
        findings.attempt(f"Group {kafka.group_id}", group)
        for name in config.exports:
            findings.attempt(f"Group {config.export_group(name)}", partial(export_group, name))
    return readable


def _check_registry(config: RegistryConfig, findings: _Findings) -> str:
    api = Schemas(config).api  # This also finds a missing extra.
    has_login = config.username or config.token or config.token_file
    if has_login and not config.url.lower().startswith("https"):
        findings.say("warn", "Schema Registry", "the login is sent unencrypted. Use https.")
    kinds = ", ".join(sorted(asyncio.run(api.check())))
    return f"{api.host} answers, and takes {kinds}."


async def _check_services(assembly: Assembly, findings: _Findings) -> None:
    async def report(subject: str, test: Awaitable[str]) -> None:
        try:
            findings.say("ok", subject, await test)
        except EvalstreamError as error:
            findings.say("FAIL", subject, str(error))

    await asyncio.gather(
        *(report(f"Judge {name}", _ask_judge(judge)) for name, judge in assembly.judges.items()),
        *(report(f"Runner {name}", _ask_runner(each)) for name, each in assembly.runners.items()),
    )


async def _check_exports(config: Config, findings: _Findings) -> None:
    async def report(name: str) -> None:
        subject, settings = f"Export {name}", config.exports[name]
        try:
            async with aclosing(destination_for(name, config)) as destination:
                findings.say("ok", subject, await destination.check())
        except EvalstreamError as error:
            findings.say("FAIL", subject, str(error))
        if settings.type == "webhook" and settings.secret is None:
            findings.say("warn", subject, "its requests are not signed. Set secret.")
        paths = (path.split(".") for path in Where(settings.where).paths)
        named = [path[1] for path in paths if path[0] == "scores" and len(path) > 1]
        for metric in dict.fromkeys([*named, *(settings.metrics or ())]):
            if metric not in config.metrics and metric.isidentifier():
                hint = suggest(metric, config.metrics)
                findings.say("warn", subject, f"this config has no metric {metric!r}. {hint}")

    await asyncio.gather(*map(report, config.exports))


async def _ask_judge(judge: Judge) -> str:
    try:
        await judge.check()
    finally:
        await judge.aclose()
    return f"{judge.name} gave a verdict."


async def _ask_runner(runner: SupervisedRunner) -> str:
    question = Batch(qa_id="evalstream-check", query="What is 2 + 2?")
    try:
        answered, call = await runner.answer(
            question, "evalstream-check", context="", system_prompt=None, history=[], attributes={}
        )
    finally:
        await runner.aclose()
    if not call.success:
        raise EvalstreamError(call.detail or f"It failed with {call.error}.")
    return f"answered in {call.execution_time_ms:.0f} ms: {one_line(answered.assistant, 60)}"
