// Asks the server for all that a view shows. Every list is a preview, so looking at one changes no experiment.
import { get, orError, post } from "./api.js";
import { ruleFields } from "./rules.js";
import { isAboutProduct, listedSide } from "./view.js";

export const EVENTS_AT_ONCE = 50;
const ids = (entries) => (entries.length ? entries.map(({ id }) => id) : undefined);

// `depth` is how many of the history's events are wanted. The list and the history fail apart.
export async function answerTo(view, depth, health, signal) {
  const list = await orError(listFor(view, signal));
  // The list's own time, so that the history holds just what the list saw.
  const asked = view.at === "now" ? new Date().toISOString() : view.at;
  const at = (!isAboutProduct(view) && list.at) || asked || health.last;
  const history = await orError(historyOf(view, depth, health.clock ? at : undefined, signal));
  return { view, depth, at, list, history };
}

async function listFor(view, signal) {
  if (view.side === "item" && !view.who && !isAboutProduct(view)) return { items: [], notes: ["Pick who is asking."] };
  const list = await ranked(view, signal);
  const rows = await catalogueRows(listedSide(view), ids(list.items), signal);
  return { ...list, items: list.items.map((entry) => ({ ...rows.find(({ id }) => id === entry.id), ...entry })) };
}

function ranked(view, signal) {
  const common = { ...ruleFields(view), after: ids(view.after), preview: true };
  if (view.question === "similar") return get("similar", { ...common, item: view.product.id }, signal);
  const context = Object.entries(view.context).map((pair) => pair.join("="));
  const personal = { ...common, at: view.at || undefined, explain: true };
  if (context.length && (view.side === "user" || isAboutProduct(view))) personal.context = context;
  if (view.question === "audience") return get("audience", { ...personal, item: view.product.id }, signal);
  return post("recommend", {
    ...personal,
    [view.side]: view.who || undefined,
    history: view.tried.map(({ id, type, value }) => ({ item: id, type, value })),
    basket: ids(view.basket),
    inbox: view.question === "inbox",
  }, signal);
}

async function historyOf({ side, who }, depth, at, signal) {
  if (!who) return { events: [], total: 0 };
  const events = [];
  let page;
  do {
    page = await get("history", { [side]: who, at, k: EVENTS_AT_ONCE, offset: events.length }, signal);
    events.push(...page.events.reverse());
  } while (page.events.length && events.length < Math.min(depth, page.total));
  const [profile] = await catalogueRows(side, [who], signal);
  return { events, total: page.total, profile };
}

async function catalogueRows(side, id, signal) {
  return id ? (await get(`${side}s`, { id }, signal)).items : [];
}
