// The server's part, for a report: figures were worked out beforehand, and answers are searched here.

import { saved } from "./app.js";

const AROUND_A_MATCH = 80;
// Words as results/phrases.py cuts them: in Thai, kana and Han, each character is one.
const UNSPACED = "[\\u0e01-\\u0e4e\\u3041-\\u30fa\\u30fc\\u3400-\\u9fff]";
const WORD = new RegExp(`${UNSPACED}|(?:(?!${UNSPACED})[\\p{L}\\p{N}\\p{M}_]){1,40}`, "gu");
const spaced = (text) => ` ${(text.toLowerCase().match(WORD) ?? []).join(" ")} `;

export function askFile(name, request) {
  const answer = CALLS[name](request);
  if (answer === undefined)
    throw new Error("This report doesn't hold that. evalstream ui shows everything.");
  return answer;
}

const CALLS = {
  status: () => saved.status,
  catalog: () => saved.catalog,
  overview: ({ by }) => new Map(saved.overviews).get(by),
  changes: ({ metric }) => new Map(saved.changes).get(metric),
  compare: () => saved.comparisons,
  pairs({ compare, metric, version, outcome }) {
    const key = JSON.stringify([compare.baseline, compare.candidate, metric, version, outcome]);
    return saved.pairs.find(([other]) => JSON.stringify(other) === key)?.[1] ?? null;
  },
  conversations: ({ ids }) => ({ ...saved.conversations, threads: ids.flatMap(threadOf) }),
  answers,
};

/** A turn that is here only as another's neighbour stands in that one's conversation. */
function threadOf(id) {
  const { threads, answers } = saved.conversations;
  const thread = threads.find((each) => each.id === id);
  if (thread || !Object.hasOwn(answers, id)) return thread ?? [];
  const around = threads.find((each) => each.turns.includes(id)) ?? {
    turns: [id],
    earlier: 0,
    later: 0,
  };
  return { ...around, id, rivals: [] };
}

export function isInFile(id) {
  return Object.hasOwn(saved.conversations.answers, id);
}

function answers(request) {
  const { threads, answers } = saved.conversations;
  const terms = [...request.search.matchAll(/"([^"]+)"|[^\s"]+/g)].map(
    ([word, phrase]) => phrase ?? word,
  );
  const rows = threads
    .filter(({ id }) => isChosen(answers[id], request))
    .map(({ id, rivals }) => ({
      answer: answers[id],
      hits: search(
        answers[id],
        rivals.map((rival) => answers[rival]),
        terms,
      ),
    }))
    .filter(({ hits }) => hits);
  const order = {
    newest: (answer) => -answer.time,
    oldest: (answer) => answer.time,
    worst: (answer) => -badness(answer, request),
  }[request.sort];
  rows.sort((a, b) => order(a.answer) - order(b.answer));
  return { total: rows.length, rows: rows.slice(request.offset, request.offset + request.limit) };
}

function scoresOf(answer, { metric, version }) {
  return answer.scores.filter(
    (score) => (!metric || score.metric === metric) && (!version || score.version === version),
  );
}

/** Failures, the furthest from good first. Then failed calls, errors, and the rest. */
function badness(answer, request) {
  const ofScore = ({ metric, outcome, value }) => {
    if (value === null) return outcome === "error" ? 2 : -1;
    const lowIsBad =
      saved.catalog.metrics.find((info) => info.metric === metric)?.higher_is_better ?? true;
    return (outcome === "failed" ? 4 : 0) + (lowIsBad ? 1 - value : value);
  };
  return Math.max(answer.call_error ? 3 : -1, ...scoresOf(answer, request).map(ofScore));
}

function isChosen(answer, request) {
  const { since, until, assistant, attributes } = request.scope;
  const scores = scoresOf(answer, request);
  const has = (outcome) => scores.some((score) => score.outcome === outcome);
  const thumbs = answer.labels.filter((label) => label.metric === "feedback");
  const labels = answer.labels.filter((label) => label.metric !== "feedback");
  const disagrees = (label) =>
    answer.scores.some(
      (score) =>
        score.metric === label.metric && score.outcome === (label.passed ? "failed" : "passed"),
    );
  const tests = {
    metric: () => scores.length,
    outcome: (wanted) =>
      wanted === "call_failed"
        ? answer.call_error
        : has(wanted) && (wanted !== "passed" || !has("failed")),
    reason: (code) => scores.some((score) => score.reason === code),
    feedback: (wanted) =>
      thumbs.some((label) => wanted === "any" || label.passed === (wanted === "up")),
    labelled: (wanted) =>
      labels.some(
        (label) =>
          ({ any: true, passed: label.passed, failed: !label.passed, disagrees: disagrees(label) })[
            wanted
          ],
      ),
    role: (wanted) => Boolean(answer.shadow_of) === (wanted === "shadow"),
    session_id: (id) => answer.session_id === id,
    phrases: (phrases) =>
      phrases.every((phrase) => spaced(answer.query ?? "").includes(spaced(phrase))),
  };
  return (
    answer.time >= (since ?? -Infinity) &&
    answer.time < (until ?? Infinity) &&
    (assistant === null || answer.assistant_id === assistant) &&
    Object.entries(attributes).every(
      ([name, value]) =>
        (Object.hasOwn(answer.attributes, name) ? answer.attributes[name] : null) === value,
    ) &&
    Object.entries(tests).every(([name, test]) => !request[name] || test(request[name]))
  );
}

/** Where the terms are, or null unless all of them are somewhere. */
function search(answer, rivals, terms) {
  if (!terms.length || [answer.id, answer.session_id, answer.trace_id].includes(terms.join(" ")))
    return [];
  const texts = [
    ...["query", "assistant", "context"].map((field) => [field, answer[field] ?? ""]),
    ...rivals
      .filter((rival) => rival.shadow_of)
      .map((rival) => ["candidate", rival.assistant ?? ""]),
  ];
  const escaped = terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!escaped.every((term) => texts.some(([, text]) => new RegExp(term, "iu").test(text))))
    return null;
  const anyTerm = new RegExp(escaped.join("|"), "giu");
  return texts.flatMap(([field, text]) => {
    const at = text.search(anyTerm);
    if (at < 0) return [];
    const [before, after] = [[...text.slice(0, at)], [...text.slice(at)]];
    const start = before.length > AROUND_A_MATCH ? ["…", ...before.slice(-AROUND_A_MATCH)] : before;
    const excerpt = [...start, ...after.slice(0, 3 * AROUND_A_MATCH)].join("");
    const point = (index) => [...excerpt.slice(0, index)].length;
    const marks = [...excerpt.matchAll(anyTerm)].map((match) => [
      point(match.index),
      point(match.index + match[0].length),
    ]);
    return { field, excerpt, marks };
  });
}
