// The worst answers: a list to search, and each one's conversation.

const PAGE = 15;
const failures = (turn) => turn.scores.filter((score) => score.status === "failed");
const text = (spec, content) => el(spec, { dir: "auto" }, content);

function worstSection() {
  const { answers, turns, failing } = data.worst;
  if (!answers.length) return section("worst", "Worst answers", "No score failed.");
  const entries = answers.map((answer) => {
    const turn = turns[answer.turn];
    const around = answer.conversation.flatMap((n) => [turns[n].query, turns[n].answer]);
    const words = [turn.who, turn.query, turn.answer, ...around, ...turn.facts.flat(),
      ...failures(turn).flatMap((score) => [score.metric, score.reason])];
    return { answer, turn, words: words.join("\n").toLowerCase() };
  });
  const menu = (label, all, names) =>
    el("select", { "aria-label": label, onchange: () => show(PAGE) }, el("option", all),
      [...new Set(names)].sort().map((name) => el("option", { value: name }, name)));
  const search = el("input", {
    type: "search",
    placeholder: "Search conversations, reasons, ids and attributes",
    "aria-label": "Search",
    oninput: () => show(PAGE),
  });
  const metric = menu("Metric", "All metrics", entries.flatMap(({ turn }) => failures(turn).map((score) => score.metric)));
  const who = menu("Assistant", "All assistants", entries.map(({ turn }) => turn.who));
  const [list, count] = [el("div.answers"), el("span.muted", { role: "status" })];
  const more = el("button.more", { onclick: () => show(list.children.length + 4 * PAGE) }, "Show more");

  function show(most) {
    const terms = search.value.toLowerCase().split(/\s+/);
    const found = entries.filter(
      ({ turn, words }) =>
        terms.every((term) => words.includes(term)) &&
        (!metric.selectedIndex || failures(turn).some((score) => score.metric === metric.value)) &&
        (!who.selectedIndex || turn.who === who.value),
    );
    if (metric.selectedIndex) found.sort(worstFirst(metric.value));
    const shown = found.slice(0, most).map((entry) => (entry.row ??= answerRow(entry)));
    list.replaceChildren(...shown);
    count.textContent = found.length ? `${whole(shown.length)} of ${whole(found.length)}` : "Nothing on this page matches.";
    more.hidden = found.length <= most;
  }

  show(PAGE);
  const note = answers.length < failing
    ? `${whole(answers.length)} of the ${whole(failing)} results with a failed score: the worst for each metric and assistant, and a sample of those that tie.`
    : `Every result with a failed score: ${whole(failing)}.`;
  return section("worst", "Worst answers", note,
    el("div.card", el("div.controls", search, metric, who), list, el("div.controls", count, more)));
}

function worstFirst(name) {
  const sign = data.metrics.find(({ metric }) => metric === name)?.higherIsBetter === false ? -1 : 1;
  const value = ({ turn }) => failures(turn).find((score) => score.metric === name).value;
  return (a, b) => sign * (value(a) - value(b)) || b.turn.time - a.turn.time;
}

/** One of a turn's texts, with its evidence marked. Offsets count code points. */
function withMarks(turn, name) {
  const marks = turn.marks[name];
  if (!marks) return turn[name];
  const characters = [...turn[name]];
  const part = (start, end) => characters.slice(start, end).join("");
  return [
    part(0, marks[0][0]),
    marks.map(([start, end], n) => [el("mark", part(start, end)), part(end, marks[n + 1]?.[0])]),
  ];
}

function answerText(turn) {
  if (turn.answer?.trim()) return withMarks(turn, "answer");
  return el("i.muted", turn.answer === null ? "The result holds no answer." : "An empty answer.");
}

function badge({ metric, status, value, reason }) {
  return el(`span.badge.${status}`, { title: reason }, el("bdi", metric), " ", value === null ? status : value.toFixed(2));
}

function answerRow({ answer, turn }) {
  const row = el(
    "details",
    el(
      "summary",
      el("div.heading", failures(turn).map(badge), el("span.muted", el("bdi", turn.who), ` · ${utc(turn.time)}`)),
      turn.kind === "session"
        ? el("div.gist", el("b", "Session"), text("span", failures(turn)[0].reason))
        : [el("div.gist", el("b", "Q"), text("span", withMarks(turn, "query"))), el("div.gist", el("b", "A"), text("span", answerText(turn)))],
    ),
  );
  row.addEventListener("toggle", () => row.append(conversation(answer)), { once: true });
  return row;
}

function conversation(answer) {
  const { turns } = data.worst;
  const focus = turns[answer.turn];
  const exchange = (n) => [
    el("div.message.user", el("small", "User"), text("p", withMarks(turns[n], "query"))),
    n === answer.turn
      ? [
          focus.context && el("div.message.context", el("small", "Context"), text("p", withMarks(focus, "context"))),
          reply(focus, true),
          focus.reference && el("div.message.context", el("small", "Reference"), text("p", withMarks(focus, "reference"))),
          answer.rivals.map((rival) => reply(turns[rival], false, " · same question")),
        ]
      : reply(turns[n], false),
  ];
  return el(
    "div.conversation",
    answer.length > answer.conversation.length &&
      el("small", `${answer.conversation.length} of this session's ${whole(answer.length)} turns`),
    answer.conversation.map(exchange),
    focus.kind === "session" && el("div.message.focus", el("small", "The whole session"), verdicts(focus)),
    el("dl", focus.facts.map(([name, value]) => el("div", el("dt", name), text("dd", value)))),
  );
}

function reply(turn, isFocus, aside) {
  return el(
    isFocus ? "div.message.focus" : "div.message",
    el("small", el("bdi", turn.who), aside),
    text("p", answerText(turn)),
    isFocus ? verdicts(turn) : el("div.heading", failures(turn).map(badge)),
  );
}

function verdicts(turn) {
  const explained = (score) => score.status === "failed" || (score.reason && score.status !== "skipped");
  return el(
    "div.verdicts",
    turn.scores.filter(explained).map((score) =>
      el("div", badge(score), text("span", score.reason), score.details && el("code", score.details))),
    el("div.heading", turn.scores.filter((score) => !explained(score)).map(badge)),
  );
}
