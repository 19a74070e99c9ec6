// Drawing that can be repeated at any time: it moves neither the focus nor what the reader is typing.
export const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, so nothing from a log is ever read as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const quiet = (text) => element("span", { className: "quiet" }, text);
export const counted = (number) => number.toLocaleString("en");
export const link = (text, onclick, ariaLabel = null) => element("button", { className: "link", onclick, ariaLabel }, text);

// Titles need not be unique, so the id always stands beside one.
export function nameOf({ id, title }) {
  const name = element("span", { className: "name" }, element("bdi", {}, title || id));
  if (title) name.append(" ", element("bdi", { className: "quiet" }, id));
  return name;
}

// Leaves what looks the same, so a handler may rely only on what its element shows. The focus goes to the same
// button, or else to the one in its place.
export function fill(id, ...children) {
  const parent = byId(id);
  const fresh = element("div", {}, ...children);
  if (fresh.innerHTML === parent.innerHTML) return;
  const focused = document.activeElement;
  const place = [...parent.querySelectorAll("button")].indexOf(focused);
  parent.replaceChildren(...fresh.childNodes);
  if (place < 0) return;
  const buttons = [...parent.querySelectorAll("button")];
  const labelOf = (button) => button.ariaLabel ?? button.textContent;
  const heir = buttons.find((button) => labelOf(button) === labelOf(focused)) ?? buttons[place] ?? buttons.at(-1);
  (heir ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

const drawn = new WeakMap();

export function setValue(field, value = "") {
  const isBeingTyped = field === document.activeElement && drawn.get(field) === value;
  drawn.set(field, value);
  if (!isBeingTyped && field.value.trim() !== value) field.value = value;
}

// What is chosen stays on offer. A menu in which nothing has changed is left alone, because it may be open.
export function setMenu(menu, values, chosen, labelOf = (value) => value) {
  const options = [...new Set([...values, chosen ?? []].flat())].map((value) => new Option(labelOf(value), value));
  const same = options.length === menu.length && options.every((option, row) => option.isEqualNode(menu[row]));
  if (!same) menu.replaceChildren(...options);
  menu.value = chosen;
}

// For a menu that no state stands behind.
export function offer(menu, values) {
  setMenu(menu, values, values.includes(menu.value) ? menu.value : values[0]);
}

// The second click of a double click, or a held key, would act on whatever has moved into the place of the first.
export function ignoreRepeats() {
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", (event) => event.detail > 1 && ignore(event), true);
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && ignore(event), true);
}
