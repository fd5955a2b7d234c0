"""The `kafka` config's security, as Faust's `broker_credentials`."""

import asyncio
import time

from aiokafka.abc import AbstractTokenProvider
from faust.auth import Credentials, OAuthCredentials, SASLCredentials, SSLCredentials

from evalstream.kafka.client.auth import ssl_context
from evalstream.kafka.client.tokens import fetch_token
from evalstream.kafka.settings import KafkaConfig, SaslConfig, read_secret


def faust_credentials(kafka: KafkaConfig) -> Credentials | None:
    context = ssl_context(kafka.tls) if kafka.tls else None
    sasl = kafka.sasl
    if sasl is None:
        return SSLCredentials(context) if context else None
    if sasl.mechanism == "OAUTHBEARER":
        return OAuthCredentials(oauth_cb=_TokenProvider(sasl), ssl_context=context)
    return SASLCredentials(
        mechanism=sasl.mechanism,
        username=sasl.username,
        password=read_secret(sasl.password, sasl.password_file),
        ssl_context=context,
    )


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks at every new connection, so a token is reused for half of its life."""

    def __init__(self, sasl: SaslConfig) -> None:
        self._sasl = sasl
        self._value = ""
        self._renew_at = 0.0

    async def token(self) -> str:
        if time.time() >= self._renew_at:
            token = await asyncio.to_thread(fetch_token, self._sasl)
            self._value, self._renew_at = token.value, (time.time() + token.expires) / 2
        return self._value

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions
