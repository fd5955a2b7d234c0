"""Recording rules that find a bad failure rate, and choose one alert for each incident.

A slice is a whole assistant, one tenant or one prompt version. Slices overlap, so one bad prompt
shows in many, and minutes apart. A cell is one combination of those labels, and cells don't
overlap. An open alert covers the cells of its slice, and another slice gets an alert only if it
is still bad without the covered cells.

This is done here, and not when notifications are routed, because a group is sent again whenever
an alert joins it, and because Grafana's provisioning has no inhibition.
"""

import json
from dataclasses import dataclass

from deploy.monitoring.recordings import COUNTED, YARDSTICK, production_rate, slices, total
from deploy.monitoring.settings import (
    FEWEST,
    KEEP_FIRING,
    LASTING,
    PENDING,
    SMALLEST_RISE,
    SMOOTHING,
    STANDARD_ERRORS,
    STEP,
    WINDOWS,
    Settings,
)

RECENT = "evalstream:failure_ratio:recent"
SAMPLES = "evalstream:measured:recent"
CELLS = "evalstream:cells:rate"
ASSISTANT = ", ".join(YARDSTICK)
"""The labels that an assistant's slices and cells share, for one metric."""


@dataclass(frozen=True)
class Check:
    """A test of failure rates on the arcsine scale, where the error depends on the counts alone."""

    name: str
    reference: str
    """The series that a rate is compared with."""
    reference_samples: str = ""
    """How many scores the reference rests on, if it is measured too."""

    def series(self, step: str) -> str:
        return f"evalstream:{self.name}:{step}"

    def beyond_chance(self, gap: str, samples: str, matching: str = "") -> str:
        if self.reference_samples:
            least = _least_rise(f"1 / {samples} +{matching} 1 / {self.reference_samples}")
        else:
            least = f"{STANDARD_ERRORS} / sqrt({samples})"
        return f"{gap}\n> {least}\nand {samples} >= {FEWEST}"

    @property
    def firing(self) -> str:
        """The recent rate of each slice that has an alert."""
        # The sum only drops the series' name, which Grafana would take for a label.
        return f"sum without () ({RECENT})\nand {self.series('lasts')}\nand {self.series('open')}"


RISE = Check("rise", "evalstream:failure_ratio:baseline", "evalstream:measured:baseline")
LIMIT = Check("over_limit", "evalstream:failure_ratio:limit")


def incidents(settings: Settings) -> dict[str, str]:
    """Rules that go after those of `recordings`, in the same group."""
    return {
        CELLS: production_rate(settings, settings.labels),
        LIMIT.reference: _limits(settings),
        **_steps(RISE, [RISE], settings),
        # A rise that goes over the limit is one incident. But a standing warning about the limit
        # must not hide a rise, so it doesn't work the other way.
        **_steps(LIMIT, [RISE, LIMIT], settings),
    }


def _limits(settings: Settings) -> str:
    own = [
        f"{RECENT}{{metric={json.dumps(name)}}} * 0 + {limit}"
        for name, limit in settings.limits.items()
    ]
    return "\nor ".join([*own, f"{RECENT} * 0 + {settings.limit}"])


def _steps(check: Check, covering: list[Check], settings: Settings) -> dict[str, str]:
    """One check's rules, in order.

    gap        how far each slice's rate is above its reference
    found      the slices where that is beyond chance
    lasts      those where enough of it remains to keep an alert firing
    uncovered  the scores that no alert has covered, by cell and then by slice
    untold     the found slices whose uncovered scores are bad too
    open       the slices that have an alert
    covered    their cells

    The last two are also read before they are recorded, which gives the previous step's value.
    """
    series = check.series
    lasted = f"last_over_time({series('lasts')}[{settings.time(KEEP_FIRING + STEP // 2)}])"
    opened = [f"{series('open')} and {lasted}", _next_alert(check, settings)]
    if check is RISE and settings.labels:
        opened.append(_worsened(settings))
    steps = {
        "gap": _gap(RECENT, check.reference),
        "found": check.beyond_chance(series("gap"), SAMPLES),
        "lasts": check.beyond_chance(f"{series('gap')} / {LASTING}", SAMPLES),
        "uncovered_cells": _uncovered_cells(check, covering, settings),
        "uncovered": "\nor ".join(
            f"sum by ({', '.join((*YARDSTICK, 'status', 'window', *extra))})"
            f" ({series('uncovered_cells')})"
            for extra in slices(settings)
        ),
        "untold": _untold(check, covering, settings),
        "open": "\nor ".join(f"(\n  {expr}\n)" for expr in opened),
        "covered": "\nor ".join(
            f"(sum without (status) ({CELLS}) and on ({', '.join((*YARDSTICK, *extra))})"
            f" {_only(series('open'), extra, settings)})"
            for extra in slices(settings)
        ),
    }
    return {series(step): expr for step, expr in steps.items()}


def _uncovered_cells(check: Check, covering: list[Check], settings: Settings) -> str:
    """Each window's scores, of the cells that no alert covered at any time in that window.

    A small tenant's long window holds an incident's failures for hours after it has ended.
    """
    windows = []
    for name, seconds in WINDOWS.items():
        scores = total(f"{CELLS}{{{COUNTED}}}", settings, seconds) + "".join(
            f" unless ignoring (status)"
            f" last_over_time({each.series('covered')}[{settings.time(seconds)}])"
            for each in covering
        )
        windows.append(f'label_replace({scores}, "window", "{name}", "", "")')
    # While all is well, nothing is stored.
    return "(\n  " + "\n  or ".join(windows) + f"\n)\nand on ({ASSISTANT}) {check.series('found')}"


def _untold(check: Check, covering: list[Check], settings: Settings) -> str:
    """Any window will do, since the longer ones may have no uncovered scores yet."""
    uncovered, each_window = check.series("uncovered"), " ignoring (window) group_left ()"
    rate, samples = _rate_and_samples(uncovered)
    bad = check.beyond_chance(_gap(rate, check.reference, each_window), samples, each_window)
    # An alert that has resolved doesn't hold back its own return.
    longest = settings.time(max(WINDOWS.values()))
    relapse = f"last_over_time({check.series('open')}[{longest}])" + "".join(
        f" unless on ({ASSISTANT}) {each.series('open')}" for each in covering
    )
    return f"{check.series('found')} and ignoring (window) (\n({bad})\nor ({relapse})\n)"


def _next_alert(check: Check, settings: Settings) -> str:
    """Of the untold slices, those that describe the incident best. The others are judged again."""
    untold = check.series("untold")
    earlier = range(STEP, PENDING + 1, STEP)
    held = "".join(f" and {check.series('found')} offset {settings.time(ago)}" for ago in earlier)
    parts = [_only(untold, extra, settings) for extra in slices(settings)[1:]]
    # The whole assistant need not have held. One of its parts can be a step ahead by chance.
    whole = f"({_only(untold, (), settings)} and on ({ASSISTANT}) ({untold}{held}))"
    if not parts:
        return whole
    # A label's value is the likely cause if it is far worse than the whole, and no other is worse.
    culprits = "\n    or ".join(
        f"({_far_above_whole(part, check, settings)}{held} and on ({ASSISTANT})"
        f" count by ({ASSISTANT}) ({_above_whole(part, check, settings)} > 0) == 1)"
        for part in parts
    )
    choices = [f"topk by ({ASSISTANT}) (1,\n    {culprits})", whole]
    return f"\n  or on ({ASSISTANT}) ".join(choices + [f"({part}{held})" for part in parts])


def _worsened(settings: Settings) -> str:
    """An alert can cover every cell, so a later incident among the covered ones is sought here.

    It is a part that is far worse than the whole, and than it was itself under the same alerts.
    A part that is new since those alerts opened, such as a canary, has no past to be worse than.
    """
    is_open, windows = RISE.series("open"), []
    for name, seconds in WINDOWS.items():
        scores = f"evalstream:scores:increase{name}"
        rate, samples = _rate_and_samples(scores)
        rate_before, samples_before = _rate_and_samples(scores, f" offset {settings.time(seconds)}")
        least = _least_rise(f"1 / {samples} + 1 / {samples_before}")
        is_new = f"{samples} >= {FEWEST} unless {samples_before} > 0"
        windows.append(
            f"(({_gap(rate, rate_before)} > {least} or ({is_new}))"
            f" unless on ({ASSISTANT})"
            f" ({is_open} unless {is_open} offset {settings.time(2 * seconds + SMOOTHING)}))"
        )
    either = "\n      or ".join(windows)
    return (
        f"topk by ({ASSISTANT}) (1,\n"
        f"    {_far_above_whole(RISE.series('found'), RISE, settings)} unless {is_open}\n"
        f"    and on ({ASSISTANT}) {is_open}\n"
        f"    and (\n      {either}))"
    )


def _above_whole(gaps: str, check: Check, settings: Settings) -> str:
    return f"{gaps} - on ({ASSISTANT}) group_left () {_only(check.series('gap'), (), settings)}"


def _far_above_whole(gaps: str, check: Check, settings: Settings) -> str:
    return f"{_above_whole(gaps, check, settings)} > {_least_rise(f'1 / {SAMPLES}')}"


def _rate_and_samples(scores: str, offset: str = "") -> tuple[str, str]:
    samples = f"sum without (status) ({scores}{{{COUNTED}}}{offset})"
    return f'{scores}{{status="failed"}}{offset} / ignoring (status) {samples}', samples


def _gap(rate: str, reference: str, matching: str = "") -> str:
    """Cohen's h."""
    return f"2 * (asin(sqrt({rate})) -{matching} asin(sqrt({reference})))"


def _least_rise(variance: str) -> str:
    return f"clamp_min({STANDARD_ERRORS} * sqrt({variance}), {SMALLEST_RISE})"


def _only(series: str, extra: tuple[str, ...], settings: Settings) -> str:
    """The slices that have just these extra labels."""
    matchers = (f'{label}{"!=" if label in extra else "="}""' for label in settings.labels)
    return f"{series}{{{', '.join(matchers)}}}"
