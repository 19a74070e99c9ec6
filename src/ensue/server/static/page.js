// Ties the controls to the view, and the view to the server.
import { get, newestOnly, post, useKey } from "./api.js";
import { inWords, showClock, wireClock } from "./clock.js";
import { byId, notify, setOptions } from "./element.js";
import * as panels from "./panels.js";
import { picker } from "./picker.js";
import { countRules, fillRules, offerRules, ruleFields, wireRules } from "./rules.js";
import { blankView, putViewInAddress, view, viewInAddress } from "./view.js";

const EVENTS_AT_ONCE = 50;
const HEALTH_EVERY_MS = 5000;
const ID_SUFFIX = /(?<=\w{3})([ _.-][iI][dD]|(?<=[a-z])I[dD])(:token)?$/;

let health = null;

const offered = () => (view.side === "user" ? "item" : "user");
const isTwoSided = () => health.sides.length > 1;
const logSpan = () => [Date.parse(health.first), Date.parse(health.last)];

// In a two-sided log "user" and "item" say little, so the column seeker_id gives "seeker".
function sideName(side) {
  const column = isTwoSided() && health.side_names[side];
  return column ? column.replace(ID_SUFFIX, "") : side;
}

function showHealth() {
  const many = (side) => (sideName(side) === side ? `${side}s` : `${sideName(side)} ids`);
  const counts = ["user", "item"].map((side) => `${panels.counted(health[`${side}s`])} ${many(side)}`);
  byId("facts").textContent = [`model ${health.model}`, ...counts, `${panels.counted(health.events)} events`].join(" · ");
  notify("problem", health.problem);
  setOptions(byId("side"), health.sides, sideName);
  setOptions(byId("type"), [...new Set([...health.targets, ...health.types])]);
  offerRules(health.columns[offered()] ?? {}, health.repeats);
  byId("side").hidden = !isTwoSided();
  byId("cart").hidden = isTwoSided();
  byId("when").hidden = !health.clock;
  byId("type").hidden = !health.types.length;
  byId("value").hidden = !health.has_values;
}

// Fetches what is being served. The page opens the first time that the server tells.
async function checkHealth(signal) {
  const reply = await get("health", {}, signal);
  const locked = !reply.model;
  const opening = !locked && byId("main").hidden;
  byId("unlock").hidden = !locked;
  byId("main").hidden = byId("reset").hidden = locked;
  if (locked) return notify("problem", byId("key").value && "That is not the key.");
  health = reply;
  if (opening) openView(viewInAddress());
  else showHealth();
}

function showUnreachable(message) {
  byId("facts").textContent = "";
  notify("problem", message);
}

async function keepChecking() {
  const waitsForKey = !byId("unlock").hidden;
  if (!document.hidden && !waitsForKey) await checkHealth().catch((error) => showUnreachable(error.message));
  setTimeout(keepChecking, HEALTH_EVERY_MS);
}

async function catalogueRows(side, ids, signal) {
  if (!ids.length) return [];
  return (await get(`${side}s`, ids.map((id) => ["id", id]), signal)).items;
}

// The history is asked for at the list's own time, so it holds just what the list saw.
function recorded(list, offset, signal) {
  if (!view.asker) return { events: [], total: 0 };
  const query = { [view.side]: view.asker, k: EVENTS_AT_ONCE, offset };
  if (health.clock) query.at = list.at;
  return get("history", query, signal);
}

function listRequest() {
  const request = { ...ruleFields(view.rules), explain: true };
  request.history = view.tried.map(({ id, type, value }) => ({ item: id, type, value }));
  if (view.asker) request[view.side] = view.asker;
  if (view.at) request.at = view.at;
  if (view.basket.length) request.basket = view.basket.map(({ id }) => id);
  return request;
}

const refresh = newestOnly(async (signal) => {
  putViewInAddress();
  if (view.side === "item" && !view.asker) {
    panels.clearPanels();
    return notify("notes", `Pick the ${sideName("item")} who is asking.`);
  }
  const [list] = await Promise.all([post("recommend", listRequest(), signal), checkHealth(signal)]);
  const [events, rows, [profile]] = await Promise.all([
    recorded(list, 0, signal),
    catalogueRows(offered(), list.items.map(({ id }) => id), signal),
    catalogueRows(view.side, view.asker ? [view.asker] : [], signal),
  ]);
  panels.clearPanels();
  panels.showProfile(profile);
  panels.showEarlier(events, health.clock);
  panels.showList(list, rows, tryOut, isTwoSided() ? null : addToCart);
  byId("earlier").onclick = () => loadEarlier(list, signal);
  if (health.clock) {
    byId("moment").textContent = `at ${inWords(list.at)} UTC`;
    showClock(view.at, list.at, logSpan());
  }
}, panels.showFailure);

async function loadEarlier(list, signal) {
  byId("earlier").hidden = true;
  try {
    panels.showEarlier(await recorded(list, byId("history").children.length, signal), health.clock);
  } catch (error) {
    if (!signal.aborted) panels.showFailure(error.message);
  }
}

// What the reader chose is drawn at once. What the server says of it follows.
function change(changes) {
  Object.assign(view, changes);
  for (const name of ["tried", "basket"]) {
    panels.showChosen(name, view[name], (entry) => change({ [name]: view[name].filter((each) => each !== entry) }));
  }
  countRules(view.rules);
  panels.showWaiting();
  refresh();
}

function tryOut({ id, title }) {
  const entry = { id, title };
  if (health.types.length) entry.type = byId("type").value;
  if (byId("value").value) entry.value = byId("value").valueAsNumber;
  change({ tried: [...view.tried, entry] });
}

function addToCart({ id, title }) {
  if (!view.basket.some((entry) => entry.id === id)) change({ basket: [...view.basket, { id, title }] });
}

function askFor(asker) {
  if (asker === view.asker) return;
  panels.clearPanels();
  change({ asker, tried: [] });
}

function pickAsker({ id }) {
  byId("asker").value = id;
  askFor(id);
}

const searches = [
  picker({ field: byId("asker"), chips: byId("askers"), side: () => view.side, choose: pickAsker }),
  picker({ field: byId("find"), chips: byId("found"), side: offered, choose: tryOut }),
  picker({ field: byId("shop"), chips: byId("shelf"), side: offered, choose: addToCart, suggests: false }),
];

// Sets every control to a whole view.
function openView(wanted) {
  panels.clearPanels();
  change(health.sides.includes(wanted.side) ? wanted : blankView());
  showHealth();
  fillRules(view.rules);
  byId("side").value = view.side;
  byId("asker").value = view.asker;
  byId("asker").placeholder = view.side === "user" ? "Part of an id, or empty for a newcomer" : "Part of an id or title";
  for (const id of ["find", "shop", "value"]) byId(id).value = "";
  for (const id of ["askers", "found", "shelf"]) byId(id).replaceChildren();
  for (const search of searches) search();
}

wireClock(logSpan, (at) => change({ at }));
wireRules((rules) => change({ rules }));
byId("asker").addEventListener("input", ({ target }) => askFor(target.value.trim()));
byId("side").onchange = ({ target }) => openView({ ...blankView(), side: target.value, at: view.at });
byId("reset").onclick = () => openView(blankView());
byId("retry").onclick = () => openView(view);
window.onhashchange = () => health && openView(viewInAddress());
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value.trim());
  checkHealth().catch((error) => showUnreachable(error.message));
};
keepChecking();
