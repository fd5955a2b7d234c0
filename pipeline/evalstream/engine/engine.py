"""What is evaluated and how: everything that stays the same from run to run."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalstream.engine.ports import Observer
from evalstream.engine.privacy import Privacy
from evalstream.engine.shadows import Shadow
from evalstream.errors import ConfigError
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import in_order
from evalstream.model.settings import WorkLimits
from evalstream.model.text import one_line
from evalstream.runners.supervised import SupervisedRunner

log = logging.getLogger("evalstream")


@dataclass(frozen=True)
class Engine:
    metrics: Sequence[Metric]
    runners: Mapping[str, SupervisedRunner] = field(default_factory=dict)
    shadows: Sequence[Shadow] = ()
    limits: WorkLimits = field(default_factory=WorkLimits)
    privacy: Privacy = field(default_factory=Privacy)
    observer: Observer = field(default_factory=Observer)

    def __post_init__(self) -> None:
        if not self.metrics:
            raise ConfigError("Give at least one metric.")
        for name, times in Counter(metric.name for metric in self.metrics).items():
            if times > 1:
                raise ConfigError(f"Two metrics are named {name!r}. Give one another `name`.")
        in_order(self.metrics)

    async def aclose(self) -> None:
        """A failure is only logged, so that the results survive and the other parts still close."""
        parts: list[Metric | SupervisedRunner] = [*self.metrics, *self.runners.values()]
        for part in parts:
            try:
                await part.aclose()
            except Exception as error:
                log.warning("Closing %s failed: %s", part.name, one_line(repr(error)))
