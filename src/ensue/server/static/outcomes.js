// Draws the reply of /outcomes: each variant's difference from the main one, as a dot on its interval.
import { inWords } from "./clock.js";
import { counted, element, fill, link, quiet } from "./element.js";

const GOALS = { conversion: "With a target", targets_per_user: "Targets per user", value_per_user: "Value per user" };
const VERDICTS = { better: "does better", worse: "does worse", mixed: "gains in one goal and loses in another" };
const REACH = 46; // of a chart's longer arm, in percent of its width

const asShare = (value) => `${(100 * value).toFixed(2)}%`;
const signed = (value, digits) => (value < 0 ? "" : "+") + value.toFixed(digits);

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

// Goals have different units, so each has its own scale around zero.
function chart({ value, low, high }, words) {
  const most = Math.max(Math.abs(value), Math.abs(low), Math.abs(high)) || 1;
  const x = (number) => `${50 + (REACH * number) / most}%`;
  return shape("svg", { role: "img", "aria-label": words, class: low > 0 || high < 0 ? "chart decided" : "chart" },
    shape("line", { class: "axis", x1: 0, x2: "100%", y1: 10, y2: 10 }),
    shape("line", { class: "zero", x1: "50%", x2: "50%", y1: 0, y2: 20 }),
    shape("text", { x: "50%", y: 32 }, "0"),
    low != null && shape("line", { class: "interval", x1: x(low), x2: x(high), y1: 10, y2: 10 }),
    shape("circle", { cx: x(value), cy: 10, r: 5 }));
}

function figure(label, value, gap, isShare) {
  const caption = element("figcaption", {}, `${label}: ${isShare ? asShare(value) : value.toFixed(3)}`);
  if (!gap) return element("figure", {}, caption);
  const number = (each) => (isShare ? signed(100 * each, 2) : signed(each, 3));
  const interval = gap.low == null ? "no interval yet" : `${number(gap.low)} to ${number(gap.high)}`;
  const words = `${number(gap.value)}${isShare ? " points" : ""} against main (${interval})`;
  caption.append(" ", quiet(words));
  return element("figure", {}, caption, chart(gap, words));
}

function clicks(label, { rate, difference }) {
  const drawn = figure(label, rate.value, difference, true);
  if (!difference) drawn.firstChild.append(" ", quiet(`(${asShare(rate.low)} to ${asShare(rate.high)})`));
  return drawn;
}

function variant(row) {
  const users = row.users == null ? "no user" : `${counted(row.users)} users`;
  const verdict = row.verdict ? `${row.variant} ${VERDICTS[row.verdict]}.` : "No winner so far: this could be chance.";
  return element("div", { className: "variant" },
    element("h4", {}, `${row.variant} `, quiet(`${users}, ${counted(row.lists)} lists`)),
    row.difference && element("p", { className: "verdict" }, verdict),
    ...Object.entries(GOALS).map(([goal, label]) =>
      row[goal] && figure(label, row[goal].value, row[goal].difference, goal === "conversion")),
    clicks("Lists clicked", row),
    ...row.placements.map((each) => clicks(each.placement ? `Clicked in ${each.placement}` : "Clicked elsewhere", each)));
}

// `outcomes` is null while they are being read.
export function drawOutcomes(outcomes, readAgain) {
  const { variants = [], notes = [], error, read } = outcomes ?? {};
  const experiments = [...Map.groupBy(variants, (row) => row.experiment)].reverse();
  fill("outcomes-read", read ? `Read at ${inWords(read)} UTC.` : "Reading…", link("Read again", readAgain));
  fill("outcomes-notes", error ?? notes.join(" "));
  fill("outcomes", ...experiments.flatMap(([name, rows]) =>
    [element("h3", {}, name ? `Experiment ${name}` : "Without variants"), ...rows.map(variant)]));
}
