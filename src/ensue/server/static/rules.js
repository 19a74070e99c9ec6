// The form of rules, and the fields of a request that it stands for.
import { byId, fill, offer, setMenu, setValue } from "./element.js";
import { isAboutProduct, listedSide, rulesKey } from "./view.js";

const USUAL_FACTOR = 2;
const form = byId("rule-fields");

const appliesTo = (view) => ({ repeats: view.question !== "similar", explore: !isAboutProduct(view) });

// `choose` gets the filled fields, by name.
export function wireRules(choose) {
  form.factor.placeholder = USUAL_FACTOR;
  form.onchange = () => form.requestSubmit();
  form.onsubmit = (event) => {
    event.preventDefault();
    const fields = [...new FormData(form)].map(([name, text]) => [name, text.trim()]);
    choose(Object.fromEntries(fields.filter(([, text]) => text)));
  };
}

export function ruleFields(view) {
  const { placement, filter, boost, factor = USUAL_FACTOR, most, per, repeats, pending, explore } = view[rulesKey(view)];
  const applies = appliesTo(view);
  const fields = {};
  if (placement) fields.placement = placement;
  if (filter) fields.filter = filter;
  if (boost) fields.boost = `${boost} ${factor}`;
  if (most) fields.max_per = `${per}=${most}`;
  if (pending) fields.max_pending = Number(pending);
  if (repeats && applies.repeats) fields.max_repeats = Number(repeats);
  if (explore && applies.explore) fields.explore = Number(explore);
  return fields;
}

// Offers the rules that can act on this model, and shows every rule that is in force.
export function drawRules(view, health) {
  const rules = view[rulesKey(view)];
  const kinds = health.columns[listedSide(view)];
  const names = Object.keys(kinds).filter((name) => kinds[name] !== "vector");
  const hasColumns = names.length > 0;
  const offered = {
    placement: health.placements,
    filter: hasColumns,
    boost: hasColumns,
    most: hasColumns,
    repeats: health.repeats,
    pending: health.reciprocal,
    explore: true,
  };
  for (const [name, isOffered] of Object.entries(offered)) {
    form[name].closest("label").hidden = appliesTo(view)[name] === false || !(isOffered || rules[name]);
  }
  for (const field of form.querySelectorAll("input")) setValue(field, rules[field.name]);
  setMenu(form.placement, ["", ...health.placements ?? []], rules.placement ?? "", (name) => name || "none");
  const categoriesFirst = names.toSorted((a, b) => (kinds[b] === "category") - (kinds[a] === "category"));
  if (rules.per) setMenu(form.per, categoriesFirst, rules.per);
  else offer(form.per, categoriesFirst);

  const hints = health.conditions[listedSide(view)].map((condition) => `such as ${condition}`);
  form.filter.placeholder = hints.at(-1) ?? "";
  form.boost.placeholder = hints[0] ?? "";
  const count = Object.keys(ruleFields(view)).length;
  fill("active", count && `${count} in force`);
  fill("known-columns", hasColumns
    ? `Columns: ${names.map((name) => `${name} (${kinds[name]})`).join(", ")}.`
    : `Rules on columns need a catalogue. Give one to ensue fit or ensue update, with --${listedSide(view)}s.`);
}
