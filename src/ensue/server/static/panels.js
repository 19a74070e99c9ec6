// Draws the list, the history and the cart. `act` has what their buttons do.
import { inWords } from "./clock.js";
import { counted, element, fill, link, nameOf, quiet } from "./element.js";
import { isAboutProduct, listedSide } from "./view.js";

const LONGEST_VALUE = 40; // a description would crowd out the other columns
const USUAL_LENGTH = 10;
const ID_SUFFIX = /(?<=\w{3})([ _.-][iI][dD]|(?<=[a-z])I[dD])(:token)?$/;

export const isTwoSided = (health) => health.sides.length > 1 || health.reciprocal;
const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

// In a two-sided log "user" and "item" say little, so the column seeker_id gives "seeker".
export function sideName(health, side) {
  return health.sides.length > 1 ? health.side_names[side].replace(ID_SUFFIX, "") : side;
}

function tag(name, value) {
  const text = [value].flat().join(", ");
  const short = text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
  return element("span", { className: "tag", title: text }, name && quiet(`${name} `), short);
}

function tags(...parts) {
  return parts.some(Boolean) && element("span", { className: "tags" }, ...parts);
}

function columnsOf({ title, columns = {} }) {
  return Object.entries(columns).filter(([, value]) => value !== title).map(([name, value]) => tag(name, value));
}

// A product's name leads to what is like it, and to its audience.
function eventRow(event, { view, health }, act, end) {
  const feedback = [event.type, event.value].filter((part) => part != null).join(" ");
  const name = view.side === "user" ? link(nameOf(event), () => act.showProduct(event, "similar")) : nameOf(event);
  const details = tags(
    feedback && tag("", feedback),
    event.quantity && tag("quantity", event.quantity),
    event.actor && tag("by", sideName(health, event.actor)),
    ...Object.entries(event.context ?? {}).map((pair) => tag(...pair)));
  return element("li", {}, name, details, end);
}

// What the reader added, newest first.
export function drawChosen(state, act) {
  for (const name of ["tried", "basket"]) {
    const rows = state.view[name].map((entry, place) =>
      eventRow(entry, state, act, link("remove", () => act.remove(name, place), `Remove ${entry.id}`)));
    fill(name, ...rows.reverse());
  }
}

// `history` is missing until the server has told of this person.
export function drawHistory(history, state, act) {
  const { events = [], total, profile, error } = history ?? {};
  fill("profile", profile?.title && nameOf(profile), profile && tags(...columnsOf(profile)));
  fill("count", total === 0 ? "nothing recorded" : total && `${counted(total)} recorded, newest first`);
  fill("history-error", error);
  fill("history", ...events.map((event) => {
    const time = state.health.clock && element("time", { className: "quiet" }, inWords(event.time));
    return eventRow(event, state, act, time);
  }));
  fill("earlier", events.length < total && link("Show earlier events", act.showEarlier));
}

export function drawQuestions({ view, health }, act) {
  const product = view.product.title || view.product.id;
  const labels = {
    next: "What comes next",
    inbox: (health.reciprocal || view.question === "inbox") && "Inbox",
    similar: product && `Similar to ${product}`,
    audience: product && `Audience of ${product}`,
  };
  fill("questions", ...Object.entries(labels).map(([question, label]) =>
    label && element("button", { ariaPressed: question === view.question, onclick: () => act.ask(question) }, label)));
  const effect = view.question === "audience" ? "see their list" : "try it in the history";
  fill("advice", `Click an entry to ${view.side === "item" && view.question === "similar" ? "see its list" : effect}.`);
}

function entryRow(entry, place, { view, health }, act) {
  const face = element("button", { className: "entry", onclick: () => act.pick(entry) },
    element("span", { className: "rank" }, `${place}`),
    nameOf(entry),
    element("span", { className: "quiet", title: "Score" }, entry.score?.toPrecision(3)),
    tags(
      entry.reply != null && tag("reply", percent(entry.reply)),
      entry.propensity != null && tag("propensity", percent(entry.propensity)),
      ...columnsOf(entry)),
    element("span", { className: "reasons quiet" }, entry.reasons?.join(" · ")));
  const isProduct = listedSide(view) === "item";
  const actions = {
    "to cart": isProduct && !isTwoSided(health) && (() => act.addToCart(entry)),
    hide: !isAboutProduct(view) && (() => act.hide(entry)),
    similar: isProduct && (() => act.showProduct(entry, "similar")),
    audience: isProduct && (() => act.showProduct(entry, "audience")),
  };
  const links = Object.entries(actions).map(([text, action]) => action && link(text, action, `${text}: ${entry.id}`));
  return element("li", {}, face, element("div", { className: "actions" }, ...links));
}

// `answer` is missing until the server has answered this question.
export function drawList(answer, state, act) {
  const { items = [], notes = [], error } = answer?.list ?? {};
  const start = answer?.view.after.length;
  fill("error", error, error && link("Try again", act.retry));
  fill("notes", notes.join(" "));
  fill("list", ...items.map((entry, row) => entryRow(entry, start + row + 1, state, act)));
  const mayGoOn = items.length >= (state.health.placements ? 1 : USUAL_LENGTH); // a placement may set the length
  fill("pages", start > 0 && link("Previous page", act.previousPage), mayGoOn && link("Next page", act.nextPage));
}
