export const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, so nothing from a log is ever read as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const quiet = (text) => element("span", { className: "quiet" }, text);

// Titles need not be unique, so the id always stands beside one.
export function nameOf({ id, title }) {
  const name = element("span", { className: "name" }, element("bdi", {}, title || id));
  if (title) name.append(" ", element("bdi", { className: "quiet" }, id));
  return name;
}

export function notify(id, text) {
  Object.assign(byId(id), { textContent: text ?? "", hidden: !text });
}

// Leaves a menu alone if nothing has changed, because it may be open.
export function setOptions(menu, values, labelOf = (value) => value) {
  const options = values.map((value) => new Option(labelOf(value), value));
  const same = options.length === menu.length && options.every((option, row) => option.isEqualNode(menu[row]));
  if (!same) menu.replaceChildren(...options);
}
