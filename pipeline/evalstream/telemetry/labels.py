"""Bounds on the label values that come from traffic."""

import time
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from evalstream.model.text import one_line
from evalstream.telemetry.settings import TelemetryConfig, label_name

T = TypeVar("T")
LabelValues = tuple[str, ...]
"""An assistant, what it is a shadow of, and each of `telemetry.labels`."""

OTHER = "other"
COMBINATION = "(combination)"
"""Stands for a label's name when it is `max_combinations` that is reached."""


class ByLabels(Generic[T]):
    """One `T` for each combination of values, within the caps. Unused ones expire."""

    def __init__(
        self,
        config: TelemetryConfig,
        make: Callable[[LabelValues], T],
        always: Collection[str],
        on_overflow: Callable[[str], None],
    ) -> None:
        """`on_overflow` is given a label's name each time one of its values becomes `other`."""
        self.names = ("assistant", "shadow_of", *map(label_name, config.labels))
        self._config = config
        self._on_overflow = on_overflow
        self._make = make
        self._always = {"", OTHER, *always}
        self._entries: dict[LabelValues, T] = {}
        self._seen: dict[LabelValues, float] = {}
        self._known: list[set[str]] = []
        self._expire(time.monotonic())

    def get(self, values: LabelValues) -> T:
        now = time.monotonic()
        if values not in self._entries:
            if now - self._expired_at > min(1, self._config.expire_after):
                self._expire(now)
            values = self._capped(values)
            if values not in self._entries:
                self._seen[values] = now
                self._entries[values] = self._make(values)
        self._seen[values] = now
        return self._entries[values]

    def current(self) -> list[tuple[LabelValues, T]]:
        """Safe to call from another thread."""
        oldest = time.monotonic() - self._config.expire_after
        entries = self._entries.copy().items()
        return [
            (values, entry) for values, entry in entries if self._seen.get(values, oldest) > oldest
        ]

    def _capped(self, values: LabelValues) -> LabelValues:
        capped = []
        for name, raw, known in zip(self.names, values, self._known, strict=True):
            value = one_line(raw, 100)
            fits = value in self._always or value in known or len(known) < self._config.max_values
            capped.append(value if fits else OTHER)
            if not fits:
                self._on_overflow(name)
        if tuple(capped) not in self._entries:
            if len(self._entries) >= self._config.max_combinations and set(capped[2:]) - {OTHER}:
                self._on_overflow(COMBINATION)
                capped[2:] = [OTHER] * len(capped[2:])
            self._note(tuple(capped))
        return tuple(capped)

    def _note(self, values: LabelValues) -> None:
        for value, known in zip(values, self._known, strict=True):
            if value not in self._always:
                known.add(value)

    def _expire(self, now: float) -> None:
        self._expired_at = now
        # `assistant` and `shadow_of` name the same assistants.
        assistants: set[str] = set()
        self._known = [assistants, assistants, *(set() for _ in self._config.labels)]
        for values, seen in list(self._seen.items()):
            if now - seen > self._config.expire_after:
                del self._entries[values], self._seen[values]
            else:
                self._note(values)
