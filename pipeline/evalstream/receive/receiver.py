"""The receiver as a process: its start, the way of each request, and its stop."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from evalstream.config.keys import Config
from evalstream.coroutines import first_to_end
from evalstream.errors import ConfigError, suggest
from evalstream.model.text import one_line
from evalstream.receive.body import body_of
from evalstream.receive.buffer import Buffer
from evalstream.receive.messages import FeedbackRoute, TurnsRoute
from evalstream.receive.otlp import LogsRoute, MetricsRoute, TracesRoute, failure_body
from evalstream.receive.route import Parcel, Route
from evalstream.receive.writer import Writer
from evalstream.serving import RETRY_AFTER, Access, Listener, RequestError
from evalstream.telemetry.notices import Notices
from evalstream.telemetry.receiving import ReceiveCounts, ReceiveGauges, ReceiveSeries
from evalstream.telemetry.service import SideService
from evalstream.telemetry.settings import HttpConfig

log = logging.getLogger("evalstream")

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    405: {"Allow": "POST"},
    503: {"Retry-After": str(RETRY_AFTER)},
}


class Receiver(SideService):
    """It holds nothing that it has answered for, so it can be ended at any moment."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.kafka.stall_timeout, config.kafka.drain_timeout)
        self._config = config = _with_own_inputs(config)
        self._access = Access(config.receive, "receive")
        self._listener = Listener(config.receive, "receive")
        routes: list[Route] = [
            TracesRoute(config),
            LogsRoute(config),
            MetricsRoute(),
            TurnsRoute(config),
            FeedbackRoute(config),
        ]
        self._routes = {f"/v1/{route.name}": route for route in routes}
        self._buffer = Buffer(config.receive.buffer_bytes)
        topics = list(dict.fromkeys(topic for route in routes for topic in route.topics))
        for topic in config.receive.topics or ():
            if topic not in topics:
                log.warning(
                    "Nothing will be written to %r of receive.topics, since each route writes to "
                    "the first input that fits. Run a second receiver for it.",
                    topic,
                )
        self._writer = Writer(config, topics, self._buffer, self._kafka_changed)
        # One body is parsed at a time, which bounds the memory of parsing. It is done off the
        # loop, so that a large one delays no refusal and no confirmation.
        self._parser = ThreadPoolExecutor(1, "evalstream-parser")
        self._counts = ReceiveCounts([route.name for route in routes])
        self._notices = Notices()

    async def run(self) -> None:
        config, drain_timeout = self._config, self._config.kafka.drain_timeout
        http = HttpConfig(host=config.http.host, port=config.receive.metrics_port)
        series = ReceiveSeries(self._counts, self._gauges)
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)

        async def listen() -> None:
            async with self._listener.serving(app, drain_timeout) as url:
                log.info("Listening on %s", url)
                await self._stopping.wait()

        self._kafka_changed(self._writer.trouble)
        with self._monitored(series, http, "receive.metrics_port"):
            try:
                await first_to_end(listen(), self._writer.run())
            finally:
                self._parser.shutdown(wait=False, cancel_futures=True)
                await self._writer.close()

    def _kafka_changed(self, trouble: str | None) -> None:
        if not self._stopping.is_set():
            self._health.unready = trouble

    def _gauges(self) -> ReceiveGauges:
        ready, listener = self._health.why_unready() is None, self._listener
        return ReceiveGauges(ready, self._buffer.used, listener.connections, listener.refused)

    async def _handle(self, request: web.Request) -> web.Response:
        route, began = self._routes.get(request.path), time.monotonic()
        name, outcome = route.name if route else "other", "internal_error"
        try:
            outcome, response = await self._take(request, self._admit(request, route))
        except RequestError as error:
            outcome, response = error.code, _refusal(error, request.content_type)
            self._notices.warn((name, outcome), "Refused a request to %s: %s", _path(name), error)
        finally:
            self._counts.answered(name, outcome, time.monotonic() - began)
        if self._stopping.is_set():
            response.force_close()
        return response

    def _admit(self, request: web.Request, route: Route | None) -> Route:
        """All that can be refused before the body is read."""
        self._access.check_host(request)
        # Browsers send it with every POST, under whatever name they reach us. Exporters don't.
        if "Origin" in request.headers:
            raise RequestError(403, "forbidden", "Web pages may not send here.")
        self._access.check_token(request)
        if route is None:
            raise RequestError(404, "not_found", f"The routes are {', '.join(self._routes)}.")
        if request.method != "POST":
            raise RequestError(405, "not_found", "The method must be POST.")
        if request.content_type not in route.content_types:
            types = " or ".join(route.content_types)
            raise RequestError(415, "unsupported", f"Content-Type must be {types}.")
        if self._stopping.is_set():
            raise RequestError(503, "stopping", "This process is stopping.")
        if route.topics:
            self._writer.check()
        return route

    async def _take(self, request: web.Request, route: Route) -> tuple[str, web.Response]:
        parcel = Parcel(self._writer.record_bytes, self._buffer.capacity)
        async with body_of(request, self._config.receive, self._buffer) as body:
            await asyncio.get_running_loop().run_in_executor(
                self._parser, route.read, body, request.content_type, parcel
            )
        del body
        written = await self._writer.write(parcel)
        self._counts.add_outcomes(route.name, written, parcel.ignored, parcel.rejected)
        for code, detail, _ in parcel.problems:
            message = "Rejected part of a request to %s: %s"
            self._notices.warn((route.name, "partial", code), message, _path(route.name), detail)
        status, content_type, answer = route.answer(parcel, written, request.content_type)
        outcome = "partial" if parcel.rejected else "ok"
        return outcome, web.Response(status=status, content_type=content_type, body=answer)


def _with_own_inputs(config: Config) -> Config:
    topics, known = config.receive.topics, [entry.topic for entry in config.inputs]
    if topics is None and config.schema_registry:
        # Plain JSON in a topic of Avro would break its other consumers.
        raise ConfigError(
            "With schema_registry, set receive.topics to the inputs that may be given plain JSON "
            "or OTLP. It writes no Avro."
        )
    for topic in topics or ():
        if topic not in known:
            raise ConfigError(f"receive.topics: no input {topic!r}. {suggest(topic, known)}")
    inputs = [entry for entry in config.inputs if topics is None or entry.topic in topics]
    return config.model_copy(update={"inputs": inputs})


def _path(name: str) -> str:
    return "an unknown path" if name == "other" else f"/v1/{name}"


def _refusal(error: RequestError, request_type: str) -> web.Response:
    content_type, body = failure_body(error.detail, request_type)
    # The status line is all that Python's exporters log of an answer.
    reason = one_line(error.detail).encode("ascii", "replace").decode().rstrip(".")
    headers = _HEADERS.get(error.status)
    return web.Response(
        status=error.status, reason=reason, headers=headers, content_type=content_type, body=body
    )
