import { element } from "./element.js";

const MINUTE = 60e3, YEAR = 365 * 24 * 60 * MINUTE;
const LATEST_MARK = 75; // on the slider: the log lies before it, and a year on a logarithmic scale after it
const SHOWN_EVENTS = 6, SHOWN_CHIPS = 8;

const byId = (id) => document.getElementById(id);
const state = { key: "", health: null, tried: [] };
const side = () => byId("side").value;
const nameOf = (entry) => entry.title ?? entry.id;
const inWords = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");

async function call(path, body) {
  const headers = { "content-type": "application/json", ...(state.key && { authorization: `Bearer ${state.key}` }) };
  const response = await fetch(path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}

const get = (path, query) => call(`${path}?${new URLSearchParams(query)}`);

function notify(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

// One call at a time, and one more if the controls moved meanwhile: dragging cannot flood the server.
function coalesced(work) {
  let running = false, wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      await work().catch((error) => notify("error", error.message));
    }
    running = false;
  };
}

function requestTime() {
  const mark = Number(byId("time").value), first = Date.parse(state.health.first), last = Date.parse(state.health.last);
  if (mark === LATEST_MARK) return null;
  const later = MINUTE * (YEAR / MINUTE) ** ((mark - LATEST_MARK) / (100 - LATEST_MARK));
  return new Date(mark < LATEST_MARK ? first + ((last - first) * mark) / LATEST_MARK : last + later).toISOString();
}

function setTried(entries) {
  state.tried = entries;
  refresh();
}

const tryOut = (entry) => setTried([...state.tried, entry]);

function showHistory({ events, total }) {
  const when = (event) => state.health.clock && element("time", { className: "quiet" }, inWords(event.time));
  const remove = (row) => () => setTried(state.tried.filter((_, other) => other !== row));
  byId("count").textContent = total ? `${total.toLocaleString("en")} recorded` : "nothing recorded";
  byId("history").replaceChildren(
    ...events.map((event) => element("li", {}, element("span", {}, nameOf(event)), when(event))),
    ...state.tried.map((entry, row) =>
      element("li", { className: "tried" }, element("span", {}, nameOf(entry)),
        element("button", { onclick: remove(row) }, "remove"))),
  );
}

function showList({ items, notes = [] }) {
  const label = (entry) => entry.title && element("span", { className: "quiet" }, entry.id);
  notify("notes", notes.join(" "));
  byId("list").replaceChildren(...items.map((entry) =>
    element("li", {}, element("button", { onclick: () => tryOut(entry) },
      element("span", { className: "name" }, element("strong", {}, nameOf(entry)), label(entry)),
      element("span", { className: "score quiet", title: "Score" }, entry.score.toPrecision(3)),
      element("span", { className: "reasons quiet" }, entry.reasons.join(" · "))))));
}

const refresh = coalesced(async () => {
  const asker = byId("asker").value, at = requestTime();
  const who = { ...(asker.trim() && { [side()]: asker }), ...(at && { at }) };
  byId("moment").textContent = `${inWords(at ?? state.health.last)} UTC`;
  if (side() === "item" && !asker.trim()) {
    showHistory({ events: [], total: 0 });
    return showList({ items: [], notes: ["Pick who is asking."] });
  }
  const [list, history] = await Promise.all([
    call("recommend", { ...who, history: state.tried.map((entry) => entry.id), explain: true }),
    asker.trim() ? get("history", { ...who, k: SHOWN_EVENTS }) : { events: [], total: 0 },
  ]);
  notify("error", state.health.problem ?? "");
  showHistory(history);
  showList(list);
});

async function showChips(id, among, text, choose) {
  const { items } = await get("search", { side: among, text, k: SHOWN_CHIPS });
  byId(id).replaceChildren(...items.map((entry) =>
    element("button", { title: entry.id, onclick: () => choose(entry) }, nameOf(entry))));
}

function pick(entry) {
  byId("asker").value = entry.id;
  setTried([]);
}

const findAskers = coalesced(() => showChips("askers", side(), byId("asker").value, pick));
const findOffers = coalesced(() => showChips("found", side() === "user" ? "item" : "user", byId("find").value, tryOut));

function startOver() {
  pick({ id: "" });
  findAskers();
  findOffers();
}

const start = coalesced(async () => {
  const health = (state.health = await call("health")), locked = !health.model;
  byId("unlock").hidden = !locked;
  byId("main").hidden = locked;
  if (locked) return notify("error", state.key && "That is not the key.");
  const counts = ["users", "items", "events"].map((name) => `${health[name].toLocaleString("en")} ${name}`);
  byId("facts").textContent = [`model ${health.model}`, ...counts].join(" · ");
  byId("side").replaceChildren(...health.sides.map((name) => element("option", {}, name)));
  byId("side").hidden = health.sides.length < 2;
  byId("when").hidden = !health.clock;
  startOver();
});

byId("asker").oninput = () => (setTried([]), findAskers());
byId("find").oninput = findOffers;
byId("time").oninput = refresh;
byId("side").onchange = startOver;
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  state.key = byId("key").value.trim();
  start();
};
start();
