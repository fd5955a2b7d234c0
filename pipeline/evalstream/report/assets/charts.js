// Charts, as SVG.

const { start, step, steps } = data.timeline;
const COLOURS = 8;
const ROUND_TIMES = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** A cell's flagged rate or mean in each step; null where nothing was measured. */
function overTime(cell, asRate) {
  return cell.counts.map((n, i) => (n ? (asRate ? cell.failures[i] / n : cell.means[i]) : null));
}

/** A gap stays a gap. A point with no neighbour is drawn as a dot, by the line's round ends. */
function path(values, x, y) {
  const move = (i) => (i && values[i - 1] !== null ? "L" : "M");
  const point = (value, i) => `${move(i)}${x(i).toFixed(1)} ${y(value).toFixed(1)}h0`;
  return values.map((value, i) => (value === null ? "" : point(value, i))).join("");
}

function roundUp(highest) {
  return [0.01, 0.02, 0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8].find((top) => top >= highest) ?? 1;
}

function sparkline(cell) {
  const values = overTime(cell, true);
  const top = roundUp(Math.max(0.04, ...values));
  const d = path(values, (i) => 2 + (i / (steps - 1)) * 156, (value) => 25 - (value / top) * 23);
  const about = `Flagged rate over time, at most ${percent(Math.max(...values))}`;
  return svg(
    "svg",
    { class: "spark", viewBox: "0 0 160 28", role: "img" },
    svg("title", {}, about),
    svg("path", { class: `line ${cell.failed ? "failing" : "quiet"}`, d }),
  );
}

function histogram(cell) {
  const top = Math.max(...cell.bins);
  const bars = cell.bins.map((count, n) => {
    const [all, failed] = [count, cell.failedBins[n]].map((c) => (c ? Math.max(1, (c / top) * 26) : 0));
    const range = `${(n / 10).toFixed(1)} to ${((n + 1) / 10).toFixed(1)}`;
    const bar = (name, height) =>
      svg("rect", { class: name, x: n * 12, width: 10, y: 27 - height, height });
    return svg(
      "g",
      {},
      svg("title", {}, `${range}: ${whole(count)}, of which ${whole(cell.failedBins[n])} failed`),
      svg("rect", { class: "track", x: n * 12, width: 10, y: 27, height: 1 }),
      bar("passed", all),
      bar("failed", failed),
    );
  });
  return svg("svg", { class: "histogram", viewBox: "0 0 118 28", role: "img" }, bars);
}

const stroke = (n) => `c${n % COLOURS}${n >= COLOURS ? " dashed" : ""}`;

function swatch(n) {
  const line = svg("path", { class: `line ${stroke(n)}`, d: "M2 4H16" });
  return svg("svg", { class: "swatch", viewBox: "0 0 18 8" }, line);
}

function tickLabel(seconds) {
  const time = utc(seconds);
  if (step >= 86400) return time.slice(0, 10);
  return step * steps > 86400 ? time.slice(5, 16) : time.slice(11, step < 60 ? 19 : 16);
}

/** Each line is {name, cell, colour}. It is drawn again whenever its width changes. */
function lineChart(lines, asRate) {
  const [height, left, right, above, below] = [250, 44, 12, 10, 26];
  const values = lines.map((line) => overTime(line.cell, asRate));
  const top = asRate ? roundUp(Math.max(0.04, ...values.flat())) : 1;
  const write = asRate ? percent : (value) => value.toFixed(2);
  const y = (value) => above + (1 - value / top) * (height - above - below);
  const [plot, tip] = [el("div.plot"), el("div.tip", { hidden: "" })];

  function draw(width) {
    const x = (i) => left + (i / (steps - 1)) * (width - left - right);
    const levels = [0, 1, 2, 3, 4].map((quarter) => (top * quarter) / 4);
    const fits = (n) => x(n) - x(0) >= 84 && (step * n >= 86400 || ROUND_TIMES.includes(step * n));
    const every = [...Array(steps).keys()].find(fits) ?? steps;
    const ticks = [...Array(steps).keys()].filter(
      (i) => Math.round(start / step + i) % every === 0 && x(i) < width - 34,
    );
    const cursor = svg("path", { class: "cursor" });
    function point(event) {
      const at = (event.clientX - plot.getBoundingClientRect().left - left) / (x(1) - x(0));
      const i = Math.max(0, Math.min(steps - 1, Math.round(at)));
      cursor.setAttribute("d", `M${x(i)} ${above}V${height - below}`);
      const rows = lines.map(
        ({ name, cell, colour }, n) =>
          values[n][i] !== null &&
          el("div", swatch(colour), el("bdi", name), el("b", write(values[n][i])),
            el("span.muted", `of ${whole(cell.counts[i])}`)),
      );
      tip.replaceChildren(el("p.muted", `${utc(start + i * step)} UTC`), ...rows.filter(Boolean));
      tip.hidden = false;
      const beside = x(i) > width / 2 ? x(i) - tip.offsetWidth - 12 : x(i) + 12;
      tip.style.left = `${Math.max(0, Math.min(beside, width - tip.offsetWidth))}px`;
    }
    function leave() {
      tip.hidden = true;
      cursor.removeAttribute("d");
    }
    const label = `${asRate ? "Flagged rate" : "Mean score"} over time`;
    plot.replaceChildren(
      svg(
        "svg",
        { width, height, role: "img", "aria-label": label, onpointermove: point, onpointerleave: leave },
        levels.map((level) => [
          svg("path", { class: "grid", d: `M${left} ${y(level)}H${width - right}` }),
          svg("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" },
            asRate ? `${Number((level * 100).toFixed(1))}%` : level.toFixed(2)),
        ]),
        ticks.map((i) =>
          svg("text", { x: x(i), y: height - 6, "text-anchor": "middle" }, tickLabel(start + i * step)),
        ),
        cursor,
        lines.map((line, n) =>
          svg("path", { class: `line ${stroke(line.colour)}`, d: path(values[n], x, y) }),
        ),
      ),
    );
  }

  new ResizeObserver(([{ contentRect }]) => contentRect.width && draw(contentRect.width)).observe(plot);
  return el("div.chart", plot, tip);
}

/** A difference and its interval, on a scale from -reach to reach. */
function intervalBar({ mean, low, high }, reach, verdict) {
  const x = (value) => 70 + (value / reach) * 64;
  return svg(
    "svg",
    { class: `interval ${verdict}`, viewBox: "0 0 140 24", "aria-hidden": true },
    svg("path", { class: "cursor", d: "M70 0V24" }),
    low !== null && svg("path", { class: "line", d: `M${x(low)} 12H${x(high)}` }),
    svg("circle", { cx: x(mean), cy: 12, r: 3.5 }),
  );
}

/** Each part is [class, count]. */
function shareBar(parts) {
  const pieces = parts.filter(([, count]) => count);
  return el("div.shares", pieces.map(([name, n]) => el(`span.${name}`, { style: { flexGrow: n } })));
}
