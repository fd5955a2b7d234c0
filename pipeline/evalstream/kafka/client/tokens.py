"""Bearer tokens for SASL OAUTHBEARER. Both Kafka clients get theirs here."""

import base64
import json
import re
import time
from dataclasses import dataclass, field
from urllib.parse import quote_plus, urlsplit

from evalstream.errors import ConfigError, EvalstreamError
from evalstream.kafka.settings import SaslConfig, read_secret

_BEARER = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750, section 2.1
_UNKNOWN_LIFETIME = 60.0
_TIMEOUT = 8.0  # A new librdkafka client waits 10 seconds for its first token.


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires: float


def fetch_token(sasl: SaslConfig) -> Token:
    """A token that is valid now. This may read a file or call the token endpoint."""
    lifetime = _UNKNOWN_LIFETIME
    if sasl.token_url:
        source = "kafka.sasl.token_url"
        value, lifetime = _exchange(sasl, sasl.token_url)
    else:
        source = str(sasl.token_file or "kafka.sasl.token")
        value = (read_secret(sasl.token, sasl.token_file) or "").strip()
    if not _BEARER.fullmatch(value):
        raise ConfigError(f"What {source} gives is not a bearer token.")
    expires = _expiry(value) or time.time() + lifetime
    if expires <= time.time():
        raise EvalstreamError(f"The token from {source} has expired.")
    return Token(value, expires)


def _expiry(token: str) -> float | None:
    """When a JWT says that it expires. Verifying it is the broker's job."""
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return None


def _exchange(sasl: SaslConfig, url: str) -> tuple[str, float]:
    """The client credentials grant of RFC 6749, section 4.4: a token and its lifetime."""
    import httpx  # Slow to import, and few clusters need it.

    secret = read_secret(sasl.client_secret, sasl.client_secret_file) or ""
    form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
    auth = (quote_plus(sasl.client_id or ""), quote_plus(secret))
    endpoint = f"The token endpoint at {urlsplit(url).netloc}"
    try:
        response = httpx.post(url, data=form, auth=auth, timeout=_TIMEOUT)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or type(error).__name__
        raise EvalstreamError(
            f"{endpoint} can't be reached ({cause}). Check kafka.sasl.token_url."
        ) from None
    # The body stays out of errors: it may repeat the secret.
    if not response.is_success:
        raise EvalstreamError(
            f"{endpoint} answered HTTP {response.status_code}. "
            "Check token_url, client_id, client_secret and scope in kafka.sasl."
        )
    try:
        body = response.json()
        return str(body["access_token"]), float(body.get("expires_in") or _UNKNOWN_LIFETIME)
    except (ValueError, LookupError, TypeError):
        raise EvalstreamError(
            f"{endpoint} gave no access_token. Check kafka.sasl.token_url."
        ) from None
