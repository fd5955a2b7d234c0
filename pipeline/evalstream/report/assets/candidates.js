// Each candidate against its baseline.

const verdictBadge = (verdict) => el(`span.badge.${verdict}`, verdict.replaceAll("_", " "));
const winRate = (rate) =>
  rate
    ? [percent(rate.rate), el("small", `${whole(rate.wins)} won, ${whole(rate.losses)} lost, ${whole(rate.ties)} tied`)]
    : "–";

function withInterval({ mean, low, high }, write) {
  return [write(mean), low !== null && el("small", `${write(low)} to ${write(high)}`)];
}

function candidatesSection() {
  if (!data.comparisons.length) return null;
  return section(
    "candidates",
    "Candidates",
    "Only questions that both answered, pair by pair. Differences are the candidate's minus the baseline's, with 95% intervals that allow for turns of one session being alike. A tie is half a win. Each verdict stands alone: where nothing differs, up to 1 in 20 finds a difference.",
    data.comparisons.map(comparisonCard),
  );
}

function comparisonCard(comparison) {
  const paired = comparison.metrics.filter((metric) => metric.pairs);
  const unpaired = comparison.metrics.filter((metric) => !metric.pairs);
  const ends = paired.flatMap(({ difference }) => Object.values(difference));
  const reach = Math.max(0.05, ...ends.map(Math.abs));
  const how = comparison.matched_by === "query" ? ", paired by their text" : "";
  const rows = paired.map((metric) => [
    metricName(metric, comparison.metrics),
    verdictBadge(metric.verdict),
    [`${metric.baseline_mean.toFixed(2)} → ${metric.candidate_mean.toFixed(2)}`, el("small", plural(metric.pairs, "pair"))],
    withInterval(metric.difference, (n) => signed(n, 3)),
    intervalBar(metric.difference, reach, metric.verdict),
    [
      el(`span.${metric.failure_verdict}`, { title: metric.failure_verdict.replaceAll("_", " ") },
        `${percent(metric.baseline_failure_rate)} → ${percent(metric.candidate_failure_rate)}`),
      withInterval(metric.failure_difference, (n) => `${signed(n * 100, 1)} pt`)[1],
    ],
    winRate(metric.win_rate),
  ]);
  const contests = comparison.contests.map((contest) => [
    [el("bdi", contest.metric), el("span.tag", "head to head")],
    verdictBadge(contest.verdict),
    "", "", "", "",
    [winRate(contest.win_rate), contest.low !== null && el("small", `${percent(contest.low)} to ${percent(contest.high)}`)],
  ]);
  const times = ["baseline", "candidate"].map((side) => {
    const latency = comparison[`${side}_latency`];
    return latency && el("p.note", el("bdi", comparison[side]),
      ` answered in ${duration(latency.p50_ms)} (median) and ${duration(latency.p95_ms)} (95th percentile);` +
      ` ${whole(latency.failures)} of ${plural(latency.calls, "call")} failed.`);
  });
  return el(
    "div.card",
    el(
      "div.controls",
      el("h3", el("span", el("bdi", comparison.candidate), " against ", el("bdi", comparison.baseline)),
        el("small", plural(comparison.questions, "question") + how)),
    ),
    table(
      ["Metric", "Verdict", "Mean.num", "Difference.num", ".wide", "Flagged rate.num", "Win rate.num"],
      [...rows, ...contests],
    ),
    times,
    comparison.tournaments_left_out > 0 && el("p.note",
      `Tournaments left out, since in them these two could meet only after one had won: ${whole(comparison.tournaments_left_out)}.`),
    unpaired.length > 0 && el("p.note", "Never measured for both on one question, by one version: ",
      unpaired.map((metric, n) => [n > 0 && ", ", metricName(metric, comparison.metrics)]), "."),
  );
}
