// Building elements, and writing numbers. Text only ever becomes text nodes: nothing is parsed.

const data = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== undefined && value !== null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** el("p.note", {title: "…"}, "text", child, [more]); the attributes may be left out. */
function el(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(node, attributes, rest);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function section(id, title, note, ...content) {
  return el("section", { id }, el("h2", title), note && el("p.note", note), content);
}

/** Each column is "Title", or "Title.class" to give its cells a class, such as `num`. */
function table(columns, rows) {
  const cell = (tag, n, content) =>
    el([tag, ...columns[n].split(".").slice(1)].join("."), content);
  return el(
    "div.scroll",
    el(
      "table",
      el("thead", el("tr", columns.map((column, n) => cell("th", n, column.split(".")[0])))),
      el("tbody", rows.map((row) => el("tr", row.map((content, n) => cell("td", n, content))))),
    ),
  );
}

/** Buttons of which one is pressed. */
function choices(label, names, chosen, choose) {
  const buttons = names.map((name, n) =>
    el("button", { "aria-pressed": n === chosen, onclick: () => press(n) }, name),
  );
  function press(n) {
    buttons.forEach((button, other) => button.setAttribute("aria-pressed", other === n));
    choose(n);
  }
  return el("div.choices", { role: "group", "aria-label": label }, buttons);
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const whole = (n) => (n ?? 0).toLocaleString("en");
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const signed = (n, digits) => (n < 0 ? "−" : "+") + Math.abs(n).toFixed(digits);
const utc = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");

/** Never rounds some to none, or most to all. */
function percent(share) {
  if (share === 0 || share === 1) return `${share * 100}%`;
  if (share < 0.001) return "<0.1%";
  return share > 0.999 ? ">99.9%" : `${(share * 100).toFixed(1)}%`;
}

function duration(ms) {
  if (ms === null) return "–";
  const units = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3], ["ms", 1]];
  const [unit, size] = units.find(([, size]) => ms >= size) ?? units.at(-1);
  return `${Number((ms / size).toPrecision(ms / size < 100 ? 2 : 3))} ${unit}`;
}

/** A metric's name, with its version where `all` has more than one. */
function metricName(metric, all) {
  const versions = all.filter((other) => other.metric === metric.metric).length;
  return [
    el("bdi", metric.metric),
    metric.kind === "session" && el("span.tag", "session"),
    metric.isAuditor && el("span.tag", "audit sample"),
    versions > 1 && el("span.tag", { title: "The metric's version" }, metric.version),
  ];
}
