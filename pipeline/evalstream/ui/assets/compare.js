// Compare: two assistants, or two values of an attribute, and the answers behind the figures.

import { ask } from "./api.js";
import { app, saved } from "./app.js";
import { intervalBar } from "./charts.js";
import { failures } from "./conversation.js";
import { el } from "./dom.js";
import { filterBar } from "./filters.js";
import { duration, percent, plural, signed, whole, words } from "./format.js";
import {
  card,
  empty,
  menu,
  metricName,
  named,
  paramMenu,
  shortName,
  table,
  tabs,
} from "./parts.js";
import { answerLink, change, changed, count, link, param, scope, withAttribute } from "./route.js";
import { isInFile } from "./saved.js";
import { answerText, prose, questionText } from "./text.js";

const PAGE = 10;
const MOST_PAIRS = 200;
const PAIRED_BY = { id: "paired by their ids", query: "paired by their text" };
const NO_LIST = { metric: null, version: null, outcome: null };

export const compareView = {
  title: "Compare",
  controls,
  async load() {
    const attribute = param("attribute");
    const comparisons = await ask("compare", {
      scope: bothSides(),
      attribute,
      ...sides(),
      match: param("match"),
    });
    const isNamed = ({ baseline, candidate }) =>
      baseline === param("baseline") && candidate === param("candidate");
    const comparison = comparisons.find(isNamed) ?? comparisons[0];
    if (!comparison || comparison.matched_by === "none") return { comparisons, comparison };
    const { baseline, candidate, matched_by: match } = comparison;
    const list = chosenList(comparison);
    const pairs =
      list &&
      (await ask("pairs", {
        compare: { scope: bothSides(), attribute, baseline, candidate, match },
        metric: list.metric?.metric ?? null,
        version: list.metric?.version ?? null,
        outcome: list.outcome,
        limit: count("shown", PAGE, MOST_PAIRS),
      }));
    return { comparisons, comparison, list, pairs };
  },
  isInUse: () =>
    scrollY > 120 || Boolean(document.querySelector(".pairs:hover, .pairs:focus-within")),
  draw({ comparisons, comparison, list, pairs }) {
    if (!comparison) {
      return saved
        ? empty(
            "Nothing to compare",
            "This report has no shadow, and not just two assistants. In evalstream ui you can choose any two, or two values of an attribute.",
          )
        : sides().candidate !== null
          ? empty(
              "Nothing to compare",
              "These two have no results that can be paired here. Widen the time range, remove a filter, or pair them by nothing.",
            )
          : empty(
              "Choose two to compare",
              "Take two assistants, or two values of an attribute such as a prompt's version. Both need results in this time range.",
            );
    }
    return [
      comparisons.length > 1 &&
        tabs(
          "Comparisons",
          comparisons.map((one) => [
            title(one),
            changed({ baseline: one.baseline, candidate: one.candidate, ...NO_LIST }),
            one === comparison,
          ]),
        ),
      figures(comparison, list),
      list && sideBySide(comparison, list, pairs),
    ];
  },
};

/** A filter that came along from another view must not leave one of the two out. */
function bothSides() {
  const chosen = scope();
  if (param("attribute")) delete chosen.attributes[param("attribute")];
  return chosen;
}

function choices() {
  const attribute = app.catalog.attributes.find(({ name }) => name === param("attribute"));
  if (param("attribute"))
    return [...(attribute?.values ?? [])].sort((a, b) =>
      a.localeCompare(b, "en", { numeric: true }),
    );
  return [...new Set(app.catalog.assistants.map(({ assistant_id: id }) => id))];
}

/** The address's two. The store chooses only among assistants, and only when neither is given. */
function sides() {
  let [baseline, candidate] = [param("baseline"), param("candidate")];
  if (param("attribute") || baseline !== null || candidate !== null) {
    baseline ??= choices().find((name) => name !== candidate) ?? null;
    candidate ??= choices().find((name) => name !== baseline) ?? null;
  }
  return { baseline, candidate };
}

function controls(data) {
  if (saved) return null;
  const attributes = app.catalog.attributes
    .filter(({ values }) => values.length > 1)
    .map(({ name }) => [name, name]);
  const { baseline, candidate } = data?.comparison ?? sides();
  const now = { baseline, candidate };
  const side = (label, name, other) =>
    menu(
      label,
      [
        ...(now[name] === null ? [[null, "Choose…"]] : []),
        ...choices().map((value) => [value, shortName(value)]),
      ],
      now[name],
      // Choosing the other side's value swaps the two.
      (value) =>
        change({
          [name]: value,
          [other]: value === now[other] ? now[name] : now[other],
          ...NO_LIST,
        }),
    );
  return filterBar(
    paramMenu("Compare", "attribute", [[null, "Assistants"], ...attributes], {
      baseline: null,
      candidate: null,
      match: null,
      ...NO_LIST,
    }),
    side("Baseline", "baseline", "candidate"),
    side("Candidate", "candidate", "baseline"),
    paramMenu("Pair by", "match", [
      [null, "What fits"],
      ["id", "Ids"],
      ["query", "Question's text"],
      ["none", "Nothing"],
    ]),
  );
}

/** The pairs to show: the address's, or else the losses on the metric that looks worst. */
function chosenList(comparison) {
  const unanswered = comparison.candidate_unanswered + comparison.baseline_unanswered;
  const paired = comparison.metrics.filter(({ win_rate: rate }) => rate);
  const worstFirst = (a, b) =>
    (b.verdict === "worse") - (a.verdict === "worse") ||
    b.win_rate.losses - a.win_rate.losses ||
    b.win_rate.wins - a.win_rate.wins;
  const isNamed = ({ metric, version }) =>
    metric === param("metric") && [null, version].includes(param("version"));
  const metric = paired.find(isNamed) ?? paired.sort(worstFirst)[0];
  if (param("outcome") === "call_failed" || !metric)
    return unanswered ? { outcome: "call_failed" } : null;
  const { losses, wins } = metric.win_rate;
  return { metric, outcome: param("outcome") ?? (losses ? "loss" : wins ? "win" : "tie") };
}

const sideName = (name) => el("bdi", { title: name }, shortName(name));
const title = ({ attribute, baseline, candidate }) => [
  attribute && [named(attribute), " "],
  sideName(candidate),
  " against ",
  sideName(baseline),
];
const verdictBadge = (verdict) =>
  el(
    `span.badge.${verdict}`,
    verdict === "failed_calls" ? "too many failed calls" : words(verdict),
  );
const interval = ({ low, high }, write) =>
  low !== null && el("small", `${write(low)} to ${write(high)}`);
const winRate = (rate) => [
  percent(rate.rate),
  el("small", `${whole(rate.wins)} won, ${whole(rate.losses)} lost, ${whole(rate.ties)} tied`),
];

function figures(comparison, list) {
  const { baseline, candidate, attribute, matched_by: match, metrics, contests } = comparison;
  const measured = metrics.filter((one) => one.difference);
  const blank = metrics.filter((one) => !one.difference);
  const apart = blank.filter((one) => one.baseline_measured && one.candidate_measured);
  const never = blank.filter((one) => !apart.includes(one));
  const isUnmeasured = (one) => [one.verdict, one.failure_verdict].includes("unmeasured");
  const counts = (one) => [
    " ",
    metricName(one, metrics),
    ` measured ${whole(one.baseline_measured)} of the baseline's answers and ${whole(one.candidate_measured)} of the candidate's.`,
  ];
  const reach = Math.max(
    0.05,
    ...measured.flatMap(({ difference }) => Object.values(difference).map(Math.abs)),
  );
  const isPaired = match !== "none";
  const flaggedOf = (name, metric) =>
    link("/answers", {
      ...(attribute ? withAttribute(attribute, name) : { assistant: name }),
      metric,
      outcome: "failed",
    });
  const isAuditor = ({ metric }) =>
    app.catalog.metrics.some((info) => info.metric === metric && info.is_auditor);
  const rows = measured.map((one) => ({
    key: `${one.kind} ${one.metric} ${one.version}`,
    current: one === list?.metric,
    cells: [
      el(
        "a",
        {
          href: isPaired
            ? changed({ metric: one.metric, version: one.version, outcome: null })
            : flaggedOf(candidate, one.metric),
        },
        metricName({ ...one, is_auditor: isAuditor(one) }, metrics),
      ),
      verdictBadge(one.verdict),
      [
        `${one.baseline_mean.toFixed(2)} → ${one.candidate_mean.toFixed(2)}`,
        el(
          "small",
          isPaired
            ? plural(one.pairs, "pair")
            : `${whole(one.baseline_measured)} and ${whole(one.candidate_measured)}`,
        ),
      ],
      [signed(one.difference.mean, 3), interval(one.difference, (n) => signed(n, 3))],
      intervalBar(one.difference, reach, one.verdict),
      [
        el(
          `span.${one.failure_verdict}`,
          `${percent(one.baseline_failure_rate)} → ${percent(one.candidate_failure_rate)}`,
        ),
        one.failure_difference &&
          interval(one.failure_difference, (n) => `${signed(n * 100, 1)} pt`),
        ["better", "worse"].includes(one.failure_verdict) &&
          one.failure_verdict !== one.verdict &&
          el("small", one.failure_verdict),
      ],
      ...(isPaired ? [one.win_rate && winRate(one.win_rate)] : []),
    ],
  }));
  const contestRows = contests.map((one) => ({
    cells: [
      [named(one.metric), el("span.tag", "head to head")],
      verdictBadge(one.verdict),
      "",
      "",
      "",
      "",
      [winRate(one.win_rate), interval(one, percent)],
    ],
  }));
  const basis = isPaired
    ? `${plural(comparison.questions, "question")} that both answered, ${PAIRED_BY[match]}`
    : `${whole(comparison.candidate_turns)} answers against ${whole(comparison.baseline_turns)}, to different questions`;
  return card(
    title(comparison),
    el("p.note", basis),
    [
      [candidate, comparison.candidate_unanswered],
      [baseline, comparison.baseline_unanswered],
    ].map(
      ([name, count]) =>
        count > 0 &&
        el(
          "div.notice.warn",
          el(
            "p",
            sideName(name),
            ` gave no answer to ${plural(count, "question")}, because its calls failed. The figures leave those out.`,
          ),
          isPaired &&
            el("a.button", { href: changed({ ...NO_LIST, outcome: "call_failed" }) }, "See them"),
        ),
    ),
    rows.length + contestRows.length > 0 &&
      table(
        [
          "Metric",
          "Verdict",
          "Mean.num",
          "Difference.num",
          ".wide",
          "Flagged rate.num",
          ...(isPaired ? ["Win rate.num"] : []),
        ],
        [...rows, ...contestRows],
      ),
    [
      [baseline, comparison.baseline_latency],
      [candidate, comparison.candidate_latency],
    ].map(
      ([name, latency]) =>
        latency &&
        el(
          "p.note",
          sideName(name),
          ` answered in ${duration(latency.p50_ms)} (median) and ${duration(latency.p95_ms)} (p95). ` +
            `${whole(latency.failures)} of ${plural(latency.calls, "call")} failed.`,
        ),
    ),
    [...metrics, ...contests].some(isUnmeasured) &&
      el(
        "p.note",
        "Unmeasured: many more of the candidate's answers were skipped or gave an error, as when they are empty. Those may be the bad ones, so no verdict in its favour stands.",
        metrics.filter(isUnmeasured).map(counts),
      ),
    apart.length > 0 &&
      el(
        "p.note",
        "Not compared, since the metric measured different turns on each side:",
        apart.map(counts),
      ),
    never.length > 0 &&
      el(
        "p.note",
        "Never measured for both, by one version: ",
        never.map((one, n) => [n > 0 && ", ", metricName(one, metrics)]),
        ".",
      ),
    comparison.tournaments_left_out > 0 &&
      el(
        "p.note",
        `${plural(comparison.tournaments_left_out, "tournament")} left out, since these two could meet in them only after one had won.`,
      ),
    comparison.share < 1 &&
      el(
        "p.note",
        `These figures are of a random ${percent(comparison.share)} of the traffic. A shorter time range uses all of it.`,
      ),
    el(
      "p.note",
      "Differences and verdicts are the candidate's, with 95% intervals. Each verdict stands alone: where nothing differs, up to 1 in 20 finds a difference.",
      !isPaired && [
        " The two may have been asked different things. To read them side by side, ",
        el("a", { href: changed({ match: "query" }) }, "pair them by the question's text"),
        ".",
      ],
    ),
  );
}

function sideBySide(comparison, { metric, outcome }, found) {
  const rate = metric?.win_rate;
  const lists = rate
    ? [
        ["loss", "Losses", rate.losses],
        ["win", "Wins", rate.wins],
        ["tie", "Ties", rate.ties],
      ]
    : [];
  const links = lists.map(([name, text, count]) => [
    `${text} ${whole(count)}`,
    changed({ metric: metric.metric, version: metric.version, outcome: name }),
    name === outcome,
  ]);
  const shown = found?.pairs.length ?? 0;
  const showMore = () => {
    addEventListener(
      "loaded",
      () => document.querySelectorAll(".pair")[shown]?.focus({ preventScroll: true }),
      { once: true },
    );
    change({ shown: shown + PAGE }, { replace: true });
  };
  const isLeftOut = !found && lists.find(([name]) => name === outcome)?.[2] !== 0;
  return el(
    "section.card.flush.pairs",
    el(
      "div.card-head",
      el("h2", metric ? ["Side by side: ", named(metric.metric)] : "Failed calls"),
      rate && tabs("Outcome", links),
    ),
    found?.pairs.map((pair) => pairOf(pair, comparison, metric)),
    el(
      "div.card-foot",
      el(
        "span.muted",
        isLeftOut
          ? "This report doesn't hold these pairs. evalstream ui shows them."
          : shown
            ? `${whole(shown)} of ${whole(found.total)}`
            : "There are none.",
      ),
      !saved &&
        shown < Math.min(found.total, MOST_PAIRS) &&
        el("button", { onclick: showMore }, "Show more"),
    ),
  );
}

function pairOf(pair, comparison, metric) {
  const side = (role) => {
    const [answer, mean, measured] = [pair[role], pair[`${role}_value`], pair[`${role}_measured`]];
    const isBetter = pair.outcome === (role === "candidate" ? "win" : "loss");
    const { value = null, reason } =
      answer.scores.find(
        (score) => score.metric === metric?.metric && score.version === metric.version,
      ) ?? {};
    const which = ["win", "loss"].includes(pair.outcome) ? (isBetter ? "best" : "worst") : "latest";
    const others = { scores: answer.scores.filter((score) => score.metric !== metric?.metric) };
    return el(
      "div.message.reply",
      el(
        "div.row",
        el(
          "small",
          role === "baseline" ? "Baseline: " : "Candidate: ",
          sideName(comparison[role]),
          (!saved || isInFile(answer.id)) && [
            " · ",
            el("a", { href: answerLink(answer.id) }, "open"),
          ],
        ),
        value !== null &&
          el(
            isBetter ? "span.badge.better" : "span.badge",
            value.toFixed(2),
            isBetter && " better",
          ),
      ),
      prose(answerText(answer)),
      value !== null && reason && el("p.note", { dir: "auto" }, reason),
      measured > 1 &&
        el("p.note", `Mean of ${whole(measured)}: ${mean.toFixed(2)}. This is the ${which} of them.`),
      failures(others),
    );
  };
  return el(
    "article.pair",
    { tabindex: -1, "data-key": pair.baseline.id + pair.candidate.id },
    el(
      "div.gist",
      el("span.muted", "Q"),
      prose(
        pair.baseline.kind === "session"
          ? ["The session ", named(pair.baseline.session_id)]
          : questionText(pair.baseline),
      ),
    ),
    el("div.sides", side("baseline"), side("candidate")),
  );
}
