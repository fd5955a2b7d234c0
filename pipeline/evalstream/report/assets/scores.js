// Every metric at a glance, and one of them in detail.

const cellsOf = (metric, breakdown) => metric.cells.filter((cell) => cell.breakdown === breakdown);
const rateOf = (cell) => cell.failed / cell.measured;

const hasAudits = data.metrics.some((metric) => metric.cells.some((cell) => cell.audits));

const CELL_COLUMNS = [
  "Flagged rate.num",
  ...(hasAudits ? ["Corrected rate.num"] : []),
  "Flagged.num.wide",
  "Measured.num",
  "Mean.num",
  "Scores, 0 to 1.wide",
];

function correctedRate({ corrected, audits }) {
  if (corrected) {
    return [el("b", percent(corrected.rate)), el("small", `${percent(corrected.low)} to ${percent(corrected.high)}`)];
  }
  return el("span.muted", { title: audits?.too_few }, audits ? "too few audits" : "–");
}

function auditNote(metric) {
  if (metric.isAuditor) {
    return el("p.note", "This metric audits another. It sees far more than its share of flagged turns, so its rate is not the traffic's.");
  }
  const { corrected, audits } = cellsOf(metric, 0)[0];
  if (!audits) return null;
  const share = (value) => (value === null ? "unknown" : percent(value));
  return el(
    "p.note",
    corrected
      ? `From ${plural(audits.verdicts, "audit")}: precision ${share(corrected.precision)} (flags that are right), recall ${share(corrected.recall)} (failures that are flagged). Intervals are 95%, and the figures are only as good as the auditor.`
      : `Too few audits for a corrected rate: ${audits.too_few}.`,
    audits.lost > 0 && ` ${plural(audits.lost, "audit")} gave no verdict, which widens the interval.`,
  );
}

function cellFigures(cell) {
  return [
    el(cell.failed ? "b" : "span.muted", percent(rateOf(cell))),
    ...(hasAudits ? [correctedRate(cell)] : []),
    whole(cell.failed),
    whole(cell.measured),
    cell.mean.toFixed(2),
    histogram(cell),
  ];
}

function scoresSection() {
  const metrics = data.metrics.filter((metric) => cellsOf(metric, 0).length);
  if (!metrics.length) {
    return section("scores", "Scores", "Nothing was measured. Coverage, below, says why.");
  }
  const overall = metrics.map((metric) => cellsOf(metric, 0)[0]);
  const rates = overall.map((cell, n) => (metrics[n].isAuditor ? -1 : rateOf(cell)));
  const view = { metric: rates.indexOf(Math.max(...rates)), breakdown: 1, asRate: true };
  const overview = table(
    ["Metric", ...(steps > 2 ? ["Over time.wide"] : []), ...CELL_COLUMNS],
    metrics.map((metric, n) => [
      el("button.link", metricName(metric, metrics)),
      ...(steps > 2 ? [sparkline(overall[n])] : []),
      ...cellFigures(overall[n]),
    ]),
  );
  const rows = [...overview.querySelectorAll("tbody tr")];
  const [title, detail] = [el("h3"), el("div")];

  function show(change) {
    Object.assign(view, change);
    rows.forEach((row, n) => row.setAttribute("aria-current", n === view.metric));
    const metric = metrics[view.metric];
    const better = { true: "higher is better", false: "lower is better" }[metric.higherIsBetter];
    title.replaceChildren(el("span", metricName(metric, metrics)), el("small", better));
    detail.replaceChildren(...[auditNote(metric), ...breakdownOf(metric, view)].filter(Boolean));
  }

  rows.forEach((row, metric) => row.addEventListener("click", () => show({ metric })));
  show({});
  const breakdowns = data.breakdowns.slice(1).map(({ name }) => `By ${name}`);
  return section(
    "scores",
    "Scores",
    "Production's answers. Skips and errors count as neither passed nor failed. Choose a metric to break it down.",
    el("div.card.pickable", overview),
    el(
      "div.card.detail",
      el(
        "div.controls",
        title,
        choices("Breakdown", breakdowns, 0, (n) => show({ breakdown: n + 1 })),
        steps > 2 && choices("Measure", ["Flagged rate", "Mean"], 0, (n) => show({ asRate: !n })),
      ),
      detail,
    ),
  );
}

function breakdownOf(metric, { breakdown, asRate }) {
  const { name, groups } = data.breakdowns[breakdown];
  const lines = cellsOf(metric, breakdown).map((cell) => ({
    cell,
    name: groups[cell.group],
    colour: cell.group,
  }));
  const legend = table(
    ["", ...CELL_COLUMNS],
    [...lines]
      .sort((a, b) => rateOf(b.cell) - rateOf(a.cell))
      .map((line) => [
        [steps > 2 && swatch(line.colour), el("bdi", line.name)],
        ...cellFigures(line.cell),
      ]),
  );
  legend.querySelector("th").textContent = name;
  if (steps <= 2) return [legend];
  const undated = data.counts.undated ? " Turns with no time of their own are placed where they were scored." : "";
  const note = el("p.note", `Each point is ${duration(step * 1000)}, in UTC.${undated}`);
  return [lineChart(lines, asRate), note, legend];
}
