// Draws the history, the cart and the list.
import { inWords } from "./clock.js";
import { byId, element, nameOf, notify, quiet } from "./element.js";

const LONGEST_VALUE = 40; // a description would crowd out the other columns

export const counted = (number) => number.toLocaleString("en");
const tag = (text) => element("span", { className: "tag" }, text);

function feedbackOf({ type, value }) {
  const parts = [type, value].filter((part) => part != null);
  return parts.length > 0 && tag(parts.join(" "));
}

function columnsOf({ title, columns = {} }) {
  const tags = Object.entries(columns).filter(([, value]) => value !== title).map(([name, value]) => {
    const text = [value].flat().join(", ");
    const short = text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
    return element("span", { className: "tag", title: text }, quiet(name), " ", short);
  });
  return tags.length > 0 && element("span", { className: "tags" }, ...tags);
}

// What the reader added, newest first. A button holds its own entry, because places shift as others go.
export function showChosen(id, entries, remove) {
  byId(id).replaceChildren(...entries.toReversed().map((entry) => {
    const button = element("button", { className: "link", onclick: () => remove(entry) }, "remove");
    return element("li", {}, nameOf(entry), feedbackOf(entry), button);
  }));
}

export function showProfile(row) {
  const parts = row ? [row.title && nameOf(row), columnsOf(row)].filter(Boolean) : [];
  byId("profile").replaceChildren(...parts);
  byId("profile").hidden = !parts.length;
}

// Adds to the end of the history, which is shown newest first.
export function showEarlier({ events, total }, hasClock) {
  byId("history").append(...events.toReversed().map((event) => {
    const time = hasClock && element("time", { className: "quiet" }, inWords(event.time));
    return element("li", {}, nameOf(event), feedbackOf(event), time);
  }));
  byId("count").textContent = total ? `${counted(total)} recorded, newest first` : "nothing recorded";
  byId("earlier").hidden = byId("history").children.length >= total;
}

// `rows` are the catalogue's. Without `addToCart`, the entries have no button for it.
export function showList({ items, notes = [] }, rows, tryOut, addToCart) {
  notify("notes", notes.join(" "));
  byId("list").replaceChildren(...items.map((entry) => {
    const row = rows.find(({ id }) => id === entry.id);
    const face = element("button", { className: "entry", onclick: () => tryOut(entry) },
      nameOf(entry),
      element("span", { className: "quiet", title: "Score" }, entry.score.toPrecision(3)),
      row && columnsOf(row),
      element("span", { className: "reasons quiet" }, entry.reasons.join(" · ")));
    const toCart = addToCart && element("button", { className: "link", onclick: () => addToCart(entry) }, "to cart");
    return element("li", {}, face, toCart);
  }));
}

export function clearPanels() {
  for (const id of ["history", "count", "list", "moment"]) byId(id).replaceChildren();
  for (const id of ["profile", "earlier", "notes", "error"]) byId(id).hidden = true;
  byId("main").ariaBusy = false;
}

export function showWaiting() {
  byId("main").ariaBusy = true;
  byId("earlier").hidden = true;
  byId("moment").textContent = "Waiting for the server…";
}

export function showFailure(message) {
  clearPanels();
  byId("reason").textContent = message;
  byId("error").hidden = false;
}
