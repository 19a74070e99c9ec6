// A search field with its matches as chips. Enter takes the first match, which is the id itself if there is one.
import { get, newestOnly, orError } from "./api.js";
import { byId, element, fill, nameOf, quiet } from "./element.js";

const SHOWN = 4;

// Returns a function that searches again. With `suggests`, an empty field shows the most active.
export function wireSearch(id, { side, choose, suggests = true }) {
  const field = byId(id);
  let isEntered = false;

  function find(signal) {
    const text = field.value.trim();
    return text || suggests ? orError(get("search", { side: side(), text, k: SHOWN }, signal)) : {};
  }

  function take(entry) {
    field.value = "";
    choose(entry);
    search();
  }

  const search = newestOnly(find, ({ items, error }) => {
    const chips = (items ?? []).map((entry) => element("button", { onclick: () => take(entry) }, nameOf(entry)));
    fill(`${id}-matches`, ...chips, error && quiet(error), items?.length === 0 && quiet("Nothing matches."));
    if (isEntered && chips.length) take(items[0]);
    isEntered = false;
  });

  field.addEventListener("input", () => {
    isEntered = false;
    search();
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !field.value.trim()) return;
    isEntered = true;
    search(0);
  });
  return search;
}
