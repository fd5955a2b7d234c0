"""Finding keys, tokens and passwords in text. A finding pages someone, so doubt is no finding.

Every pattern is bounded, or consumes what it scans, so time is linear.
"""

import re
import string
from collections.abc import Iterator
from itertools import pairwise

from evalstream.metrics.text.findings import Finding, merged

KINDS = ("api_key", "token", "private_key", "password")

# Formats that only their vendor's keys have.
_API_KEYS = (
    r"A[KS]IA[A-Z0-9]{16}",  # AWS
    r"ABSK[A-Za-z0-9+/]{100,}+={0,2}",  # Amazon Bedrock
    r"AIza[\w-]{35}|GOCSPX-[\w-]{28}",  # Google
    r"(?:[sr]k_(?:live|prod)|whsec)_[A-Za-z0-9]{20,}+",  # Stripe
    r"(?:gsk_|xai-|pplx-|r8_)[A-Za-z0-9]{37}\w*+",  # Groq, xAI, Perplexity, Replicate
    r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
    r"PMAK-[0-9a-f]{24}-[0-9a-f]{34}",  # Postman
)
_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{36,}+|github_pat_\w{60,}+",  # GitHub
    r"hf_[A-Za-z0-9]{34,40}",  # Hugging Face
    r"ya29\.[\w-]{40,}+(?:\.[\w-]++)*+",  # Google OAuth
    r"npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,}+|rubygems_[0-9a-f]{48}",
    r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",  # Shopify
    r"do[opr]_v1_[0-9a-f]{64}|dapi[0-9a-f]{32}(?:-[0-9])?",  # DigitalOcean, Databricks
    r"ntn_[A-Za-z0-9]{46}|sntryu_[0-9a-f]{64}",  # Notion, Sentry
    r"hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{43,}+",
    r"eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{20,}+",  # A signed JWT
)
# Prefixes that a name or a slug can have too, so what follows must look random.
_LIKELY_API_KEYS = (r"sk-[\w-]{20,}+",)  # OpenAI, Anthropic, OpenRouter, DeepSeek
_LIKELY_TOKENS = (
    r"gl(?:pat|dt|rt|ptt|cbt|oas|soat|agent)-[\w-]{20,}+(?:\.[0-9a-z]{2,9}+){0,2}",  # GitLab
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{20,}+",  # Slack
)
_VENDORS = re.compile(
    # In JSON a line break is spelt with a letter, which would join the key after it.
    r"(?:(?<![\w-])|(?<=\\[nrt]))"
    f"(?:(?P<api_key>{'|'.join(_API_KEYS)})|(?P<token>{'|'.join(_TOKENS)})"
    f"|(?P<likely_api_key>{'|'.join(_LIKELY_API_KEYS)})"
    f"|(?P<likely_token>{'|'.join(_LIKELY_TOKENS)}))(?![A-Za-z0-9])",
    re.ASCII,
)

# Between a name and its value: `=`, `:` or `is`, among quotes and Markdown.
_IS = (
    r"""[\\"'`*\]]{0,4}[ \t]{0,3}"""
    r"(?P<sign>=>|:=|[:=：是は]|(?<= )(?:is|es|est|ist|lautet|é|è):?(?= ))[* \t]{0,6}"
)
_QUOTE = r"""(?P<quote>\\?["'`])?"""
_RANDOM = r"(?P<value>[\w+/~-]{16,}+(?:\.[\w+/~-]++)*+={0,2})(?![(\[])"
_NAMED_KEY = re.compile(
    r"(?i:(?:api|access|secret|account|subscription|signing|encryption)[ _-]?key|secret"
    r"|(?P<token>(?:api|access|auth|refresh|bearer|bot|session|private)[ _-]?token"
    rf"|(?-i:(?<!PAGE)(?<!NEXT)_TOKEN))){_IS}{_QUOTE}{_RANDOM}",
    re.ASCII,
)
_HEADER = re.compile(
    rf"""(?:\b[Bb]earer|Authorization["': ]{{1,4}}(?:Basic|[Tt]oken)) {_RANDOM}""", re.ASCII
)
_NAMED_PASSWORD = re.compile(
    r"(?i:pass(?:word|wd|phrase|wort)|(?<![a-z])pwd|_pass|contraseña|senha|mot de passe|пароль"
    rf"|密码|パスワード|비밀번호)(?: for(?: [\w@.-]{{1,40}}+){{1,4}}?(?= is))?{_IS}{_QUOTE}"
    r"""(?P<value>(?(quote)[^\s"'`\\]{6,200}+"""
    # With no quotes, it ends where the next setting or Markdown begins.
    r"|(?:(?![,&;][\w ]{1,30}=|;(?!\w)|\*\*)[!#-&(-\[\]-_a-~]){6,200}+))"
)
_URL_PASSWORD = re.compile(
    r"""://(?P<user>[^\s:/@"']{0,100}+):(?![0-9]{1,5}/)(?P<value>[^\s"'`/]{1,200}"""
    r"""(?:/[^\s"'`/@]{1,40})??)@[\w\[]"""
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?P<body>(?:[^-]++|-(?!----))*+)"
    r"(?P<end>-----END [A-Z0-9 ]{1,40}-----)?"
)
_KEY_LINE = re.compile(r"([A-Za-z0-9+/]{20,}+=*+)(\.\.|…)?")

_PLACEHOLDER = re.compile(
    r"(?i:example|sample|placeholder|redacted|dummy|x{5}|change_?me|replace|insert"
    r"|(?<![a-z0-9])(?:your|fake|xxx))|^[a-z]k_test_|^pk_live_|^0x|0{12}|(?i:a1b2c3)"
    r"|^eyJhbGci[\w-]*$"  # A JWT's header alone, which is the same in all of them.
    r"|\.eyJzdWIiOiIxMjM0NTY3ODkw"  # The JWT of most tutorials, whose subject is 1234567890.
)
_SHORTENED = re.compile(r"\.\.\.|…|\*{4}")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}|[_./-]")
_SLUG = re.compile(r"[a-z]{2,12}-[a-z]{3,12}-[a-z]{3,12}-")
_STANDS_FOR_A_VALUE = re.compile(
    r"^(?:[<\[{(%/~]|\$[{(]|\$[A-Za-z_]+[0-9]?$|#\{|[a-z]+://)|\*{3}|\.\.\.|…|•"
    r"|^[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+$|^[A-Za-z]+(?:[_.-][A-Za-z]+)+[0-9]?$"
    r"|^\$(?:2[aby]|argon2|[156]\$)|^(?:pbkdf2|scrypt)[_:$]"  # A hash.
    r"|^\^[(\[]|^(?:required|nullable|sometimes)\|"  # A rule that passwords must meet.
)
_CODE = re.compile(r"[A-Za-z_][\w.:>$-]*[(\[<]|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+!?$|[a-z]\w*_\w+$")
STOCK_PASSWORD = re.compile(
    r"(?:p[a@][s$]{2}(?:w[o0]rd|wd|phrase)?|pwd?|secret|secure|strong|super|very|some|my|the|new|old"
    r"|db|database|user(?:name)?|admin|root|test|demo|default|guest|postgres|mysql|redis|mongo|app"
    r"|token|api|key|access|here|goes|qwerty|letmein|abc|xyz|foo|bar|hunter2\b"
    r"|1(?:2(?:3(?:4(?:56?7?8?9?0?)?)?)?)?|456|[!@#_. -])++",
    re.IGNORECASE,
)
_DESCRIBES = re.compile(
    r"(?i)(?:sha|aes|pbkdf|argon|base|utf|wpa)-?[0-9]|(?:[0-9]+\+?|2fa)-[0-9a-z-]+$"
)

_KEY_BYTES = (string.ascii_letters + string.digits + "_+/~.-").encode()
_AS_RUNS = bytes(byte in _KEY_BYTES for byte in range(256))
_LONG_RUN = bytes([True] * 16)
_PASSWORD_WORDS = (
    *("passw", "passphrase", "_pass", "pwd", "mot de passe", "contraseña", "senha", "пароль"),
    *("密码", "パスワード", "비밀번호"),
)


def find(text: str) -> list[Finding]:
    """The secrets in a text, in order and with no overlaps."""
    found: list[Finding] = []
    # Each test is far quicker than the search that it guards.
    if _LONG_RUN in text.encode("ascii", "replace").translate(_AS_RUNS):
        found += (*_private_keys(text), *_vendors_keys(text), *_named_keys(text))
    if "://" in text:
        found += _url_passwords(text)
    if any(map(text.lower().__contains__, _PASSWORD_WORDS)):
        found += _named_passwords(text)
    return merged(found) if found else found


def _private_keys(text: str) -> Iterator[Finding]:
    for match in _PRIVATE_KEY.finditer(text):
        lines = list(_KEY_LINE.finditer(text, *match.span("body")))
        whole = [line[1] for line in lines if not line[2] and not _is_placeholder(line[1])]
        # The shortest keys fill one line of 64. Headers may come before it.
        if sum(map(len, whole)) >= 60 and lines[0].start() - match.start("body") < 200:
            end = match.end() if match["end"] else lines[-1].end()
            yield Finding(match.start(), end, "private_key")


def _vendors_keys(text: str) -> Iterator[Finding]:
    for match in _VENDORS.finditer(text):
        group = str(match.lastgroup)
        after_prefix = match[0].partition("-")[2]
        if _is_key(match, group) and (group in KINDS or _looks_random(after_prefix)):
            yield Finding(*match.span(), group.removeprefix("likely_"))


def _named_keys(text: str) -> Iterator[Finding]:
    for match in (*_NAMED_KEY.finditer(text), *_HEADER.finditer(text)):
        if _is_key(match, "value") and _looks_random(match["value"]):
            is_token = match.re is _HEADER or match["token"]
            yield Finding(*match.span("value"), "token" if is_token else "api_key")


def _is_key(match: re.Match[str], group: str) -> bool:
    # A long key before an ellipsis is more likely whole than a short one is.
    shortened = len(match[group]) < 40 and _SHORTENED.match(match.string, match.end())
    return not (shortened or _is_placeholder(match[group]))


def _url_passwords(text: str) -> Iterator[Finding]:
    for match in _URL_PASSWORD.finditer(text):
        value = match["value"]
        is_word = value.isalpha() and value[1:].islower() and len(value) < 12
        is_port = re.match(r"[0-9]{2,5}[?#,;)]", value)
        # What has a slash in it is more often a port and a path, as in host:PORT/name@2.
        if len(value) < 4 or ("/" in value and not _looks_random(value)):
            continue
        if not (is_word or is_port or value == match["user"] or _is_no_password(value)):
            yield Finding(*match.span("value"), "password")


def _named_passwords(text: str) -> Iterator[Finding]:
    for match in _NAMED_PASSWORD.finditer(text):
        value, start = match["value"], match.start("value")
        bare = value if match["quote"] else value.rstrip(".,:)}]")
        has_letter = re.search("[A-Za-z]", bare)
        if len(bare) < 6 or not has_letter or not re.search("[0-9]|[!@#$%^&*].", bare):
            continue
        if not match["quote"] and (_CODE.match(bare) or _DESCRIBES.match(bare)):
            continue
        before = text[max(0, match.start() - 40) : match.start()]
        if before.lower().endswith(("hashed_", "hashed", "encrypted_", "encrypted")):
            continue
        if not _is_no_password(value) and not _is_no_password(bare):
            yield Finding(start, start + len(bare), "password")


def _is_no_password(value: str) -> bool:
    return bool(
        _STANDS_FOR_A_VALUE.search(value)
        or STOCK_PASSWORD.fullmatch(value)
        or _is_placeholder(value)
    )


def _is_placeholder(value: str) -> bool:
    """It says so, or it mostly counts or repeats, as abcd1234 and 0000 do."""
    value = value[:500]
    steps = sum(0 <= ord(b) - ord(a) <= 1 for a, b in pairwise(value.lower()))
    return steps > len(value) / 2 or bool(_PLACEHOLDER.search(value))


def _looks_random(value: str) -> bool:
    """Unlike words and names."""
    if _SLUG.match(value):
        return False
    if len(re.findall("[0-9]+[A-Za-z]", value)) >= 3:
        return True
    is_mixed = not (value.islower() or value.isupper()) and re.search("[A-Za-z]", value)
    return bool(is_mixed) and sum(map(len, _WORD.findall(value))) < 0.75 * len(value)
