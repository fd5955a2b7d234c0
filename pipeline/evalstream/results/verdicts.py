"""From a comparison's sums to its figures and verdicts."""

from dataclasses import replace

from evalstream.results import pairing, views
from evalstream.results.paired import ALPHA, Clusters, Difference, unpaired
from evalstream.results.views import Conclusion, MetricComparison, MetricInfo


def of_pairs(blank: MetricComparison, found: pairing.Paired) -> MetricComparison:
    values, failures = found.values.estimate(), found.failures.estimate()
    p_value, failure_p_value = found.values.p_value(), found.failures.p_value()
    higher = blank.higher_is_better
    return replace(
        blank,
        pairs=found.pairs,
        verdict=_verdict(values, higher, p_value),
        baseline_mean=as_share(found.baseline_mean),
        candidate_mean=as_share(found.baseline_mean + values.mean),
        difference=values,
        baseline_failure_rate=found.baseline_failure_rate,
        candidate_failure_rate=as_share(found.baseline_failure_rate + failures.mean),
        failure_difference=failures,
        failure_verdict=_verdict(failures, False, failure_p_value),
        win_rate=None if higher is None else _win_rate(found, higher),
        p_value=p_value,
        failure_p_value=failure_p_value,
    )


def of_contests(info: MetricInfo, found: pairing.Paired) -> views.Contests:
    estimate = found.values.estimate()
    return views.Contests(
        info.metric,
        info.version,
        _win_rate(found, True),
        None if estimate.low is None else (1 + estimate.low) / 2,
        None if estimate.high is None else (1 + estimate.high) / 2,
        _verdict(estimate, True, found.values.p_value()),
    )


def of_unpaired(
    blank: MetricComparison, values: tuple[Clusters, Clusters], failures: tuple[Clusters, Clusters]
) -> MetricComparison:
    means = [as_share(side.total / side.weight) for side in (*values, *failures)]
    return replace(
        blank,
        verdict=_verdict(unpaired(*values), blank.higher_is_better),
        baseline_mean=means[0],
        candidate_mean=means[1],
        difference=unpaired(*values),
        baseline_failure_rate=means[2],
        candidate_failure_rate=means[3],
        failure_difference=unpaired(*failures),
        failure_verdict=_verdict(unpaired(*failures), False),
    )


def _win_rate(found: pairing.Paired, higher_is_better: bool) -> views.WinRate:
    wins, losses = (found.up, found.down) if higher_is_better else (found.down, found.up)
    ties = found.pairs - wins - losses
    return views.WinRate(wins, losses, ties, (wins + ties / 2) / found.pairs)


def _verdict(
    difference: Difference, higher_is_better: bool | None, p_value: float | None = None
) -> Conclusion:
    if difference.low is not None:
        if not difference.sign:
            return "no_clear_difference"
    elif p_value is None or p_value > ALPHA:
        return "too_little_data"
    is_higher = difference.sign > 0 if difference.sign else difference.mean > 0
    if higher_is_better is None:
        return "higher" if is_higher else "lower"
    return "better" if is_higher == higher_is_better else "worse"


def doubt(verdict: Conclusion, why: Conclusion) -> Conclusion:
    """The questions that are missing on the candidate's side may be the hard ones."""
    return verdict if verdict in ("worse", "too_little_data") else why


def doubted(one: MetricComparison, why: Conclusion) -> MetricComparison:
    return replace(
        one, verdict=doubt(one.verdict, why), failure_verdict=doubt(one.failure_verdict, why)
    )


def as_share(number: float) -> float:
    """Rounding errors must not take it outside 0 to 1."""
    return min(1.0, max(0.0, number))
