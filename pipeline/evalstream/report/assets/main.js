// The page.

function header() {
  const { counts, range, records, unreadable } = data;
  const tile = (figure, name) => el("div.tile", el("b", figure), el("span", name));
  const notes = [
    records > counts.results && `${plural(records - counts.results, "record")} repeated an id and merged into its result.`,
    counts.outside && `${plural(counts.outside, "result")} far from the others in time: in the totals, but not in the charts.`,
    counts.leftOut && `${plural(counts.leftOut, "rarer metric or version")} left out for room.`,
  ];
  return el(
    "header",
    el("h1", "evalstream report"),
    el("p.note", el("bdi", data.source), ` · ${utc(range[0])} to ${utc(range[1])} UTC`),
    unreadable > 0 && el("p.warning", `${plural(unreadable, "record")} could not be read, so this page may be incomplete.`),
    el(
      "div.tiles",
      tile(whole(counts.turns), "turns"),
      tile(whole(counts.sessions), "sessions"),
      counts.turns && tile(percent((counts.failedTurns ?? 0) / counts.turns), "of turns were flagged"),
      counts.shadowTurns && tile(whole(counts.shadowTurns), "answers by shadows"),
    ),
    notes.some(Boolean) && el("p.note", notes.filter(Boolean).join(" ")),
  );
}

const sections = [scoresSection, candidatesSection, worstSection, coverageSection, latencySection]
  .map((build) => build())
  .filter(Boolean);
const links = sections.map((one) => el("a", { href: `#${one.id}` }, one.firstChild.textContent));
document.body.append(header(), el("nav", links), el("main", sections));
document.title = `evalstream report: ${data.source}`;
