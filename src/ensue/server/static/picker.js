// A search field with its matches as chips. Enter takes the first match, which is the id itself if there is one.
import { get, newestOnly } from "./api.js";
import { element, nameOf, quiet } from "./element.js";

const SHOWN = 6;

// Returns a function that searches again. With `suggests`, an empty field shows the most active.
export function picker({ field, chips, side, choose, suggests = true }) {
  let entered = false;

  const search = newestOnly(async (signal) => {
    const text = field.value.trim();
    if (!text && !suggests) return chips.replaceChildren();
    const { items } = await get("search", { side: side(), text, k: SHOWN }, signal);
    chips.replaceChildren(...items.map((entry) => element("button", { onclick: () => choose(entry) }, nameOf(entry))));
    if (!items.length) chips.append(quiet("Nothing matches."));
    if (entered && text && items.length) choose(items[0]);
  }, (message) => chips.replaceChildren(quiet(message)));

  function searchAgain(takeFirst = false) {
    entered = takeFirst;
    search();
  }

  field.addEventListener("input", () => searchAgain());
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) searchAgain(true);
  });
  return searchAgain;
}
