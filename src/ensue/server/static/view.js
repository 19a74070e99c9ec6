// All that the reader has chosen. It is kept after the # of the address, so a reload or a link gives the same view.
export const BLANK = {
  side: "user",
  who: "",
  at: "", // "" for the latest event, "now", or an ISO time
  question: "next",
  product: {}, // the id and title that "similar" and "audience" are about
  context: {},
  tried: [],
  basket: [],
  itemRules: {}, // each side has its own columns, so its lists have their own rules
  userRules: {},
  after: [], // the entries of the earlier pages, each with its page
};

export const otherSide = (side) => (side === "user" ? "item" : "user");
export const isAboutProduct = (view) => ["similar", "audience"].includes(view.question);
export const listedSide = (view) => ({ similar: "item", audience: "user" })[view.question] ?? otherSide(view.side);
export const rulesKey = (view) => `${listedSide(view)}Rules`;

export function addressOf(view) {
  const chosen = Object.entries(view).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(BLANK[name]));
  const texts = chosen.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
  return chosen.length ? `#${new URLSearchParams(texts)}` : location.pathname;
}

// A link that was cut short or edited loses only the damaged part.
export function viewInAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = { ...BLANK };
  for (const [name, blank] of Object.entries(BLANK)) {
    if (given.has(name)) view[name] = typeof blank === "string" ? given.get(name) : parsed(given.get(name), blank);
  }
  if (view.side !== "item") view.side = "user";
  if (view.question !== "inbox" && !(isAboutProduct(view) && view.product.id)) view.question = "next";
  return view;
}

function parsed(text, blank) {
  try {
    const value = JSON.parse(text);
    if (Array.isArray(blank)) return value.filter((entry) => typeof entry.id === "string");
    return Object.fromEntries(Object.entries(value).filter(([, each]) => typeof each === "string"));
  } catch {
    return blank;
  }
}
