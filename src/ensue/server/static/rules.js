// The form of rules, and the fields of a request that it stands for.
import { byId, setOptions } from "./element.js";

const USUAL_FACTOR = 2;
const form = byId("rule-fields");

// The filled fields of the form, by name.
function typed() {
  const fields = [...new FormData(form)].map(([name, text]) => [name, text.trim()]);
  const filled = Object.fromEntries(fields.filter(([, text]) => text));
  if (!filled.most) delete filled.per;
  return filled;
}

export function wireRules(choose) {
  form.factor.placeholder = USUAL_FACTOR;
  form.onchange = () => form.requestSubmit();
  form.onsubmit = (event) => {
    event.preventDefault();
    choose(typed());
  };
}

export function ruleFields({ filter, boost, factor = USUAL_FACTOR, most, per, repeats }) {
  const fields = {};
  if (filter) fields.filter = filter;
  if (boost) fields.boost = { [boost]: Number(factor) };
  if (most) fields.max_per = { [per]: Number(most) };
  if (repeats) fields.max_repeats = Number(repeats);
  return fields;
}

export function fillRules(rules) {
  for (const field of form.querySelectorAll("input")) field.value = rules[field.name] ?? "";
  if (rules.per) form.per.value = rules.per;
  if (Object.keys(rules).length) byId("rules").open = true;
}

export function countRules(rules) {
  const count = Object.keys(ruleFields(rules)).length;
  byId("active").textContent = count ? `${count} in force` : "";
}

// Offers only the rules that can act on this model. `kinds` maps each column of the catalogue to its kind.
export function offerRules(kinds, allowsRepeats) {
  const names = Object.keys(kinds).filter((name) => kinds[name] !== "vector");
  const offered = { columns: names.length > 0, repeats: allowsRepeats };
  for (const label of form.querySelectorAll("[data-needs]")) label.hidden = !offered[label.dataset.needs];
  const categoriesFirst = (a, b) => (kinds[b] === "category") - (kinds[a] === "category");
  setOptions(form.per, names.toSorted(categoriesFirst));
  byId("known-columns").textContent = names.length
    ? `Columns: ${names.map((name) => `${name} (${kinds[name]})`).join(", ")}.`
    : "Rules on columns need a catalogue. Give one to ensue fit or ensue update, with --items or --users.";
}
