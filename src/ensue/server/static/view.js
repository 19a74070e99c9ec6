// All that the reader has chosen. It is kept after the # of the address, so a reload or a link gives the same view.
const BLANK = { side: "user", asker: "", at: "", tried: [], basket: [], rules: {} };

export const blankView = () => structuredClone(BLANK);
export const view = blankView();

export function putViewInAddress() {
  const chosen = Object.entries(view).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(BLANK[name]));
  const texts = chosen.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
  history.replaceState(null, "", chosen.length ? `#${new URLSearchParams(texts)}` : location.pathname);
}

export function viewInAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const found = blankView();
  for (const [name, blank] of Object.entries(BLANK)) {
    if (given.has(name)) found[name] = typeof blank === "string" ? given.get(name) : parsed(given.get(name), blank);
  }
  return found;
}

// A link that was cut short or edited loses only the damaged part.
function parsed(text, blank) {
  try {
    const value = JSON.parse(text);
    if (!Array.isArray(blank)) return { ...value };
    return value.filter((entry) => typeof entry.id === "string");
  } catch {
    return structuredClone(blank);
  }
}
