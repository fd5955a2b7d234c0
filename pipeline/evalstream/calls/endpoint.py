"""Addresses, keys and proxies, checked once so that no call has to."""

import ipaddress
import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit, urlunsplit

from pydantic import SecretStr

from evalstream.errors import ConfigError

MAX_REPLY_BYTES = 1_000_000

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def check_url(base_url: str) -> str:
    """The address unchanged, or an error that doesn't repeat it: it may hold a secret."""
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        usable = False
    if not usable or re.search(r"[\x00-\x20\x7f]", base_url):
        raise ConfigError("base_url must be an http:// or https:// address.")
    if "@" in parts.netloc:
        raise ConfigError("base_url must not hold a user or password. Use api_key or headers.")
    return base_url


def join_url(base_url: str, path: str) -> str:
    """Add a path, keeping the query of either part, such as Azure's `api-version`."""
    base = urlsplit(base_url)
    path, _, query = path.partition("?")
    whole = f"{base.path.rstrip('/')}/{path.lstrip('/')}" if path else base.path
    queries = "&".join(filter(None, (base.query, query)))
    return urlunsplit((base.scheme, base.netloc, whole, queries, ""))


def host_of(url: str) -> str:
    """The part of an address that is safe to show."""
    return urlsplit(url).netloc


def header_value(option: str, value: SecretStr | str | None) -> str:
    """A key or header as it is sent. Keys read from files often end in a line break."""
    text = (value.get_secret_value() if isinstance(value, SecretStr) else value or "").strip()
    if not (text.isascii() and text.isprintable()):
        raise ConfigError(f"{option} holds a character that an HTTP header can't carry.")
    return text


def plain_headers(headers: Mapping[str, SecretStr | str] | None) -> dict[str, str]:
    """Names are put in lower case, so that the user's headers replace ours."""
    plain = {}
    for name, value in (headers or {}).items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError("A name in headers is not a valid HTTP header name.")
        plain[name.lower()] = header_value(f"The header {name}", value)
    return plain


def proxy_for(url: str) -> str | None:
    """What HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY say about an address."""
    from urllib.request import getproxies, proxy_bypass  # Slow to import, and rarely needed.

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or parts.hostname == "localhost" or proxy_bypass(parts.netloc):
        return None
    # The standard library matches names only, but clusters list their own addresses as ranges.
    if _in_ranges(parts.hostname or "", ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _in_ranges(host: str, ranges: list[str]) -> bool:
    """Whether a host is an IP address within a CIDR range. Names are not resolved."""
    for entry in ranges:
        with suppress(ValueError):  # The host or the entry is a name.
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def trusted_certificates() -> ssl.SSLContext:
    """SSL_CERT_FILE or SSL_CERT_DIR if set; else the system's authorities and certifi's."""
    context = ssl.create_default_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        import certifi

        context.load_verify_locations(certifi.where())
    return context
