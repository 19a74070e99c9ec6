// One state, from which all of the page is drawn. The reader and the server change it only through `update`.
import { EVENTS_AT_ONCE, answerTo } from "./answer.js";
import { get, getHealth, newestOnly, orError, useKey } from "./api.js";
import { drawClock, inWords, wireClock } from "./clock.js";
import { byId, counted, element, fill, ignoreRepeats, offer, setMenu, setValue } from "./element.js";
import { drawOutcomes } from "./outcomes.js";
import { drawChosen, drawHistory, drawList, drawQuestions, isTwoSided, sideName } from "./panels.js";
import { drawRules, wireRules } from "./rules.js";
import { wireSearch } from "./search.js";
import { BLANK, addressOf, isAboutProduct, listedSide, otherSide, rulesKey, viewInAddress } from "./view.js";

const CHECK_EVERY_MS = 3000;
const REST_PER_WORK = 10; // an audience that takes seconds is not asked for again at once

const state = {
  view: viewInAddress(), // replaced, and never changed in place
  depth: EVENTS_AT_ONCE,
  health: null, // arrives together with `answer`, so the two always agree
  answer: null,
  needsKey: false,
  hasTriedKey: false,
  problem: "",
  outcomes: null,
};

function update(changes) {
  const before = { ...state };
  Object.assign(state, changes);
  draw();
  if (before.needsKey !== state.needsKey) byId(state.needsKey ? "key" : "who").focus();
  const searched = ({ view, health }) => health && `${view.side} ${health.revision}`;
  if (searched(before) !== searched(state)) searches.forEach((search) => search());
}

// Asking the server

const isAnswered = () => state.answer?.view === state.view && state.answer.depth === state.depth;

async function load(signal) {
  const { view, depth, answer } = state;
  if (document.hidden && answer) return {};
  try {
    const health = await getHealth(signal);
    const isSound = isAnswered() && !answer.list.error && !answer.history.error;
    const isCurrent = isSound && health.revision === state.health.revision;
    const fresh = isCurrent ? answer : await answerTo(view, depth, health, signal);
    return { health, answer: fresh, needsKey: false, problem: health.problem };
  } catch (error) {
    if (error.needsKey) return { needsKey: true, problem: state.hasTriedKey && "That is not the key." };
    return { answer: { view, depth, list: {}, history: {} }, problem: error.message, health: withoutRevision() };
  }
}

// Whatever the server says next is news.
const withoutRevision = () => state.health && { ...state.health, revision: null };

const ask = newestOnly(async (signal) => {
  const started = performance.now();
  return { changes: await load(signal), took: performance.now() - started };
}, ({ changes, took }) => {
  update(changes);
  if (!state.needsKey) ask(CHECK_EVERY_MS + (state.view.question === "audience" ? REST_PER_WORK * took : 0));
});

const askForOutcomes = newestOnly(
  (signal) => orError(get("outcomes", {}, signal)),
  (outcomes) => update({ outcomes: { ...outcomes, read: Date.now() } }));

// What the reader does

// What the reader chose is drawn at once, and what the server says of it follows. Back undoes a step.
function change(changes, isStep = false) {
  const view = { ...state.view, after: [], ...changes };
  if (addressOf(view) === addressOf(state.view)) return draw();
  history[isStep ? "pushState" : "replaceState"](null, "", addressOf(view));
  update({ view, depth: view.who === state.view.who ? state.depth : EVENTS_AT_ONCE });
  ask();
}

const named = ({ id, title }) => (title ? { id, title } : { id });
const backToList = () => (isAboutProduct(state.view) ? { question: "next" } : {});
const addEvent = (event) => change({ tried: [...state.view.tried, event], ...backToList() });

// The hand-built history holds ids of the other side.
const sideChange = (side) => (side === state.view.side ? {} : { side, who: "", tried: [], basket: [] });

function tryOut(entry) {
  const event = named(entry);
  if (state.health.types.length) event.type = byId("type").value;
  if (state.health.has_values && byId("value").value) event.value = byId("value").valueAsNumber;
  addEvent(event);
}

function turnPage(after) {
  if (!isAnswered()) return;
  change({ after });
  byId("answer").scrollIntoView();
}

const act = {
  pick(entry) {
    const side = listedSide(state.view);
    if (side === state.view.side || state.view.question === "audience") {
      change({ ...sideChange(side), who: entry.id, question: "next" }, true);
    } else tryOut(entry);
  },
  hide: (entry) => addEvent({ ...named(entry), type: "hide" }),
  addToCart(entry) {
    const others = state.view.basket.filter(({ id }) => id !== entry.id);
    change({ basket: [...others, named(entry)], ...backToList() });
  },
  remove: (name, place) => change({ [name]: state.view[name].toSpliced(place, 1) }),
  ask: (question) => change({ question }, true),
  showProduct(entry, question) {
    change({ product: named(entry), question }, true);
    byId("questions").querySelector("[aria-pressed=true]").focus();
  },
  nextPage() {
    const { after } = state.view;
    turnPage([...after, ...state.answer.list.items.map(({ id }) => ({ id, page: after.length }))]);
  },
  previousPage: () => turnPage(state.view.after.filter(({ page }) => page !== state.view.after.at(-1).page)),
  showEarlier() {
    update({ depth: state.answer.depth + EVENTS_AT_ONCE });
    ask(0);
  },
  retry: () => ask(0),
  readOutcomes() {
    update({ outcomes: null });
    askForOutcomes();
  },
};

// Drawing

function draw() {
  const { view, health, answer, needsKey, problem } = state;
  fill("problem", problem);
  byId("unlock").hidden = !needsKey;
  byId("main").hidden = byId("reset").hidden = needsKey || !health;
  if (byId("main").hidden) return fill("facts");
  // An earlier answer stays while the next one comes, but never under another person or question.
  const agrees = (...names) => names.every((name) => answer.view[name] === view[name]);
  const hasSameSubject = isAboutProduct(view) ? agrees("question", "product") : agrees("question", "side", "who");
  byId("main").ariaBusy = !isAnswered();
  fill("facts", health.revision && factsOf(health));
  fill("moment", isAnswered() ? originOf(answer.list, health) : "Waiting for the server…");
  drawControls(view, health);
  drawClock(view.at, answer.at, health);
  drawRules(view, health);
  drawQuestions(state, act);
  drawChosen(state, act);
  drawList(hasSameSubject ? answer : null, state, act);
  drawHistory(agrees("side", "who") ? answer.history : null, state, act);
  drawOutcomes(state.outcomes, act.readOutcomes);
}

function factsOf(health) {
  const many = (side) => (sideName(health, side) === side ? `${side}s` : `${sideName(health, side)} ids`);
  const counts = ["user", "item"].map((side) => `${counted(health[`${side}s`])} ${many(side)}`);
  return [`model ${health.model}`, ...counts, `${counted(health.events)} events`].join(" · ");
}

function originOf({ at, variant }, health) {
  const hasVariants = Object.keys(health.variants).length > 1;
  const parts = [at && health.clock && `at ${inWords(at)} UTC`, variant && hasVariants && `variant ${variant}`];
  return parts.filter(Boolean).join(" · ");
}

function drawControls(view, health) {
  setMenu(byId("side"), health.sides, view.side, (side) => sideName(health, side));
  setValue(byId("who"), view.who);
  offer(byId("type"), [...new Set([...health.targets, ...health.types])]);
  byId("who").placeholder = view.side === "user" ? "Part of an id, or empty for a newcomer" : "Part of an id or title";
  byId("side").hidden = byId("side").length < 2;
  byId("cart").hidden = isTwoSided(health) && !view.basket.length;
  byId("when").hidden = !health.clock && !view.at;
  byId("type").hidden = !health.types.length;
  byId("value").hidden = !health.has_values;
  byId("context").hidden = view.side === "item" && !isAboutProduct(view);

  const known = new Map(Object.entries(health.context ?? {}));
  const chosen = new Map(Object.entries(view.context));
  const columns = [...new Set([...known.keys(), ...chosen.keys()])];
  if (JSON.stringify(columns) !== JSON.stringify(contextMenus().map((menu) => menu.name))) {
    fill("context", ...columns.map((name) => element("label", {}, name, element("select", { name }))));
  }
  for (const menu of contextMenus()) {
    setMenu(menu, ["", ...known.get(menu.name) ?? []], chosen.get(menu.name) ?? "", (value) => value || "unknown");
  }
}

// Wiring

const contextMenus = () => [...byId("context").querySelectorAll("select")];
const offered = () => otherSide(state.view.side);
const searches = [
  wireSearch("who", { side: () => state.view.side, choose: pickWho }),
  wireSearch("find", { side: offered, choose: tryOut }),
  wireSearch("shop", { side: offered, choose: act.addToCart, suggests: false }),
  wireSearch("product", { side: () => "item", choose: (entry) => act.showProduct(entry, "similar"), suggests: false }),
];

function pickWho({ id }) {
  byId("who").value = id;
  change({ who: id, ...backToList() });
}

function startFrom(view) {
  change(view, true);
  searches.forEach((search) => search());
}

ignoreRepeats();
wireClock(() => state.health, (at) => change({ at }));
wireRules((rules) => change({ [rulesKey(state.view)]: rules }));
byId("who").addEventListener("input", ({ target }) => change({ who: target.value.trim(), ...backToList() }));
byId("side").onchange = ({ target }) => startFrom({ ...sideChange(target.value), ...backToList() });
byId("reset").onclick = () => startFrom(BLANK);
byId("context").onchange = () => {
  const filled = contextMenus().filter((menu) => menu.value);
  change({ context: Object.fromEntries(filled.map((menu) => [menu.name, menu.value])) });
};
byId("experiment").ontoggle = ({ target }) => target.open && act.readOutcomes();
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  update({ hasTriedKey: true, problem: "" });
  ask(0);
};
window.onpopstate = () => change(viewInAddress());
document.onvisibilitychange = () => ask(0);
ask(0);
