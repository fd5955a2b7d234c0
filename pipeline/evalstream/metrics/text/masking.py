"""What `redact` does to a text."""

from evalstream.metrics.text import credentials, personal_data
from evalstream.metrics.text.findings import Finding, merged, replaced


def mask(text: str) -> str:
    """The text with each secret and piece of personal data replaced by a marker such as [EMAIL]."""
    return replaced(text, _found(text), _marker)


def replacements(text: str) -> list[tuple[int, int, int]]:
    """What `mask` does to a text: each stretch that it replaces, and its marker's length."""
    return [(each.start, each.end, len(_marker(each))) for each in _found(text)]


def _found(text: str) -> list[Finding]:
    return merged(credentials.find(text) + personal_data.find(text))


def _marker(finding: Finding) -> str:
    return f"[{finding.kind.upper()}]"
