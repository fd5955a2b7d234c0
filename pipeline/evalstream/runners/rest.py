"""A runner for any HTTP service that takes JSON."""

import hashlib
import logging
import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Literal

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from pydantic import SecretStr

from evalstream.calls import endpoint
from evalstream.calls.http import CONNECT_TIMEOUT, broken, open_session
from evalstream.calls.json_text import encode_json
from evalstream.calls.lazy import LazyClient
from evalstream.calls.secrets import scrub, secrets_in
from evalstream.errors import ConfigError
from evalstream.runners.built_in import BuiltInRunner, Question, RunnerReply
from evalstream.runners.reply import ReplyReader
from evalstream.runners.template import check_template, fill, fill_url

_CHAT_BODY = {"message": "{{query}}", "session_id": "{{session_id}}"}
# Idle connections are closed sooner than any common server closes them. A call sent just as the
# server closes its connection would fail, and could not be sent again safely.
_KEEPALIVE = 1.0

# httpx logs each request's address, which may hold a key and a user's question. Ours are left out.
_calling = ContextVar("calling", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _calling.get())


class RestAPIRunner(BuiltInRunner):
    """By default it posts `{"message", "session_id"}` to /chat, and reads `response`."""

    def __init__(
        self,
        base_url: str,
        api_key: SecretStr | str | None = None,
        *,
        path: str = "/chat",
        headers: Mapping[str, SecretStr | str] | None = None,
        body: Mapping[str, Any] | None = None,
        answer_path: str = "response",
        context_path: str | None = None,
        events: Literal["join", "last"] = "join",
        auth: Any = None,
        **options: Any,
    ) -> None:
        """`auth` is an `httpx.Auth`, for tokens that expire and requests that are signed."""
        super().__init__(**options)
        if events not in ("join", "last"):
            raise ConfigError(f"events must be 'join' or 'last', not {events!r}.")
        if auth is not None and not isinstance(auth, httpx.Auth):
            raise ConfigError(
                "auth must be an httpx.Auth. For a fixed key, use api_key or headers."
            )
        if not path.isprintable():
            raise ConfigError("path holds a character that an address can't carry.")
        check_template("path", path)
        check_template("body", body)
        self.base_url = endpoint.check_url(base_url)
        self._url = endpoint.join_url(base_url, path)
        self._body = _CHAT_BODY if body is None else body
        key, extra = endpoint.header_value("api_key", api_key), endpoint.plain_headers(headers)
        self._secrets, self._keys = secrets_in(key, extra, self._url, body)
        self._reader = ReplyReader(
            answer_path, context_path, events, self.max_reply_bytes, self._secrets
        )
        bearer = {"authorization": f"Bearer {key}"} if key else {}
        self._client = LazyClient(partial(_open_client, base_url, bearer | extra, auth))

    async def aclose(self) -> None:
        await super().aclose()
        if isinstance(client := getattr(self, "_client", None), LazyClient):
            await client.aclose()

    async def _answer(self, question: Question) -> RunnerReply:
        url, body = fill_url(self._url, question), encode_json(fill(self._body, question))
        # The key is the same for a retry and for a redelivered message, and for nothing else.
        turn = encode_json([url, question.session_id, question.batch.qa_id])
        headers = {"idempotency-key": hashlib.sha256(turn + body).hexdigest()}
        calling = _calling.set(True)
        try:
            async with (
                await self._client.lease() as client,
                client.stream("POST", url, content=body, headers=headers) as response,
            ):
                answer = await self._reader.read(response)
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            cause = error.__cause__ if isinstance(error.__cause__, aiohttp.ClientError) else error
            raise broken(cause, endpoint.host_of(self.base_url), self._secrets) from None
        finally:
            _calling.reset(calling)
        answer.text = scrub(answer.text, self._keys)
        if isinstance(answer.context, str):
            answer.context = scrub(answer.context, self._keys)
        elif answer.context:
            answer.context = [scrub(passage, self._keys) for passage in answer.context]
        return answer


def _open_client(url: str, headers: dict[str, str], auth: httpx.Auth | None) -> httpx.AsyncClient:
    proxy = endpoint.proxy_for(url)
    transport = AiohttpTransport(
        client=partial(open_session, url.lower().startswith("https"), _KEEPALIVE),
        proxy=httpx.Proxy(proxy) if proxy else None,
        # Spares loading certificates twice. The session above has its own, and checks them.
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    ours = {
        "content-type": "application/json",
        "accept": "application/json, text/event-stream, */*",
        # A compressed reply could swell far past max_reply_bytes before it is measured.
        "accept-encoding": "identity",
        "user-agent": "evalstream",
    }
    return httpx.AsyncClient(
        transport=transport,
        headers=ours | headers,
        auth=auth,
        # One user's cookie must not travel with the next user's question.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),
        trust_env=False,
    )
