"""/metrics, /healthz and /readyz, served from threads so that busy scoring can't starve them."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from evalstream.errors import EvalstreamError
from evalstream.telemetry.health import Health
from evalstream.telemetry.settings import HttpConfig

log = logging.getLogger("evalstream")


@contextmanager
def serve(
    http: HttpConfig,
    series: Collector,
    health: Health,
    port_key: str = "http.port",
    spare_port: int | None = None,
) -> Iterator[int]:
    """Gives the port. If it is taken, the error names its config key and suggests the spare."""
    if not http.host:
        log.warning("http.host is empty, so /metrics is open on every interface, with no login.")
    registry = CollectorRegistry()
    registry.register(series)
    ProcessCollector(registry=registry)
    checks = {"/healthz": health.why_unhealthy, "/readyz": health.why_unready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._send(200, generate_latest(registry), "text/plain; version=0.0.4")
            elif path not in checks:
                self._send(404, b"Try /metrics, /healthz or /readyz.\n")
            elif problem := checks[path]():
                self._send(503, f"{problem}\n".encode())
            else:
                self._send(200, b"ok\n")

        def _send(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Probes come every few seconds, and aren't news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in http.host else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(sys.exception(), OSError):  # A client that hung up.
                super().handle_error(request, client_address)

    try:
        server = Server((http.host, http.port), Handler)
    except OSError as error:
        variable = "EVALSTREAM_" + port_key.upper().replace(".", "__")
        port = "PORT" if spare_port in (None, http.port) else spare_port
        raise EvalstreamError(
            f"Can't serve /metrics on {http.host}:{http.port}: {error.strerror}. "
            f"Set {port_key} or http.host, as in {variable}={port}."
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    log.info("Serving http://%s:%d/metrics", http.host, server.server_address[1])
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()
