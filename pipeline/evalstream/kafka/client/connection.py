"""Why a client can't connect, as a sentence that says the cause and what to fix."""

import logging
import re
import socket
import struct
from typing import Any

from confluent_kafka import KafkaError

from evalstream.kafka.client.errors import KafkaFailure, kind_of
from evalstream.kafka.settings import KafkaConfig
from evalstream.model.text import one_line

log = logging.getLogger(__name__)

# Such as "sasl_ssl://host:9093/bootstrap: What happened (after 3ms in state AUTH_REQ)".
_REPORT = re.compile(r"(?:\w+://)?(?P<address>\S+:\d+)(?:/\w+)?: (?P<what>.*)", re.DOTALL)
_TRAILER = re.compile(r"\s*\((after \d+ms|\d+ identical).*", re.DOTALL)
_HANG_UP = re.compile("Disconnected|Invalid response size|Receive failed|SSL handshake failed")
# The one request that a broker answers before any login: ApiVersions, version 0.
_API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 0x65767374, 0)


class ConnectionWatch:
    """Hears why a client can't connect: librdkafka itself just tries again, for ever.

    Add `hooks` to the client's config, and poll the client.
    """

    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka = kafka
        self.refusal: str | None = None
        """A failure that waiting won't cure."""
        self._trouble: str | None = None
        self._hang_up: tuple[str, bool] | None = None
        """Who last hung up, and whether it had answered before it did."""

    @property
    def hooks(self) -> dict[str, Any]:
        return {"error_cb": self, "logger": self}

    def __call__(self, error: KafkaError) -> None:
        if kind_of(error) == "missing" or error.code() == KafkaError._UNKNOWN_PARTITION:
            self._trouble = f"A topic or a partition is missing: {one_line(error.str(), 300)}."
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._note(error.code(), error.str())

    def log(self, level: int, form: str, *args: str) -> None:
        """A broker that hangs up is not an error to librdkafka, only a line in its log."""
        log.debug(form, *args)
        if args[0] == "FAIL" and "Disconnected" in args[-1]:
            self._note(KafkaError._TRANSPORT, args[-1].partition("]: ")[2])

    def _note(self, code: int, text: str) -> None:
        report = _REPORT.search(text)
        address, what = report.groups() if report else (self._kafka.bootstrap_servers, text)
        if report and _HANG_UP.search(what):
            self._hang_up = address, "in state UP" in what
        what = one_line(_TRAILER.sub("", what), 300).rstrip(". ")
        if cause := self._refused(code, what.removeprefix("SASL authentication error: ")):
            self.refusal = self.refusal or f"Kafka at {address} {cause}"
        else:
            self._trouble = f"Can't reach Kafka at {address}{self._unreachable(address, what)}"

    def investigate(self) -> None:
        """Tell a port of the wrong kind from a proxy whose broker is starting: both hang up."""
        if self._hang_up is None or self.refusal:
            return
        (address, answered), self._hang_up = self._hang_up, None
        kafka, cause = self._kafka, None
        speaks_tls = _speaks_tls(address)
        if speaks_tls and not kafka.tls:
            cause = "uses TLS on this port. Set kafka.tls, or use another port."
        elif speaks_tls is False and kafka.tls:
            cause = "does not use TLS on this port. Remove kafka.tls, or use another port."
        elif speaks_tls is not None and answered and not kafka.sasl:
            cause = "wants a login on this port. Set kafka.sasl, or use another port."
        self.refusal = cause and f"Kafka at {address} {cause}"

    def forget(self) -> None:
        self.refusal = self._trouble = self._hang_up = None

    @property
    def cause(self) -> str | None:
        return self.refusal or self._trouble

    def failure(self) -> KafkaFailure:
        """Why the broker has not answered."""
        kafka = self._kafka
        return KafkaFailure(
            "refused" if self.refusal else "unanswered",
            self.cause
            or f"Kafka at {kafka.bootstrap_servers} did not answer in {kafka.connect_timeout:g} s. "
            "Check kafka.bootstrap_servers and the network, or raise kafka.connect_timeout.",
        )

    def _refused(self, code: int, what: str) -> str | None:
        if "certificate verify failed" in what:
            return (
                "has a certificate that is not trusted, has expired or is for another host. "
                "Set kafka.tls.ca_file to its authority, and use a host name that it is for."
            )
        if re.search(r"alert (bad certificate|certificate \w+|unknown ca)", what):
            return (
                "wants a client certificate that it trusts. "
                "Set kafka.tls.cert_file and key_file to one."
            )
        if code != KafkaError._AUTHENTICATION or re.search("Transport|Timed out", what, re.I):
            return None
        if "SaslHandshake" in what or "mechanism handshake" in what:
            offered = what.partition("supported mechanisms:")[2].strip()
            if not offered or offered == "(n/a)":
                return "does not use SASL on this port. Remove kafka.sasl, or use another port."
            return f"does not offer this kafka.sasl.mechanism. It offers {offered}."
        if self._kafka.sasl and self._kafka.sasl.mechanism == "OAUTHBEARER":
            return f"refused the token ({what}). Check kafka.sasl."
        return f"refused the login ({what}). Check the username and password in kafka.sasl."

    def _unreachable(self, address: str, what: str) -> str:
        kafka = self._kafka
        if "SSL handshake failed" in what:
            return ": the TLS handshake failed. If this port has no TLS, remove kafka.tls."
        if _HANG_UP.search(what):
            unset = [f"kafka.{key}" for key in ("tls", "sasl") if not getattr(kafka, key)]
            if kafka.tls and not kafka.tls.cert_file:
                unset.append("kafka.tls.cert_file")
            hint = f" If it is a secured port, set {' or '.join(unset)}." if unset else ""
            return f": it closed the connection.{hint}"
        cause = what.rpartition(": ")[2]
        if address not in kafka.bootstrap_servers.split(","):
            return (
                f" ({cause}), an address that the cluster gave for one of its brokers. "
                "Check that the broker is up, and its advertised.listeners."
            )
        return f" ({cause}). Check that it is running, and kafka.bootstrap_servers."


def _speaks_tls(address: str) -> bool | None:
    """Whether a port answers a plain request with a TLS alert, or as Kafka. None if neither."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=2) as connection:
            connection.sendall(_API_VERSIONS)
            answer = connection.recv(8)
    except OSError:
        return None
    if answer.startswith(b"\x15\x03"):
        return True
    return False if answer[4:] == _API_VERSIONS[8:12] else None
