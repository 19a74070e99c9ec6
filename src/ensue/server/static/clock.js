// The controls for the time of the request.
import { byId } from "./element.js";

const MINUTE = 60e3;
const YEAR = 365 * 24 * 60 * MINUTE;
const LATEST_MARK = 75; // on the slider: the log lies before it, and a year on a logarithmic scale after it
const LAST_MARK = 100;

const toSeconds = (time) => new Date(time).toISOString().slice(0, 19);
export const inWords = (time) => toSeconds(time).replace("T", " ");

function timeAt(mark, first, last) {
  if (mark < LATEST_MARK) return first + ((last - first) * mark) / LATEST_MARK;
  return last + MINUTE * (YEAR / MINUTE) ** ((mark - LATEST_MARK) / (LAST_MARK - LATEST_MARK));
}

function markOf(time, first, last) {
  if (time < last) return (LATEST_MARK * Math.max(time - first, 0)) / Math.max(last - first, 1);
  const share = Math.log(Math.max((time - last) / MINUTE, 1)) / Math.log(YEAR / MINUTE);
  return LATEST_MARK + (LAST_MARK - LATEST_MARK) * share;
}

const spanOf = (health) => [Date.parse(health.first), Date.parse(health.last)];

export function wireClock(currentHealth, choose) {
  byId("latest").onclick = () => choose("");
  byId("now").onclick = () => choose("now");
  byId("date").onchange = ({ target }) => {
    if (target.value && target.validity.valid) choose(new Date(`${target.value}Z`).toISOString());
  };
  byId("time").oninput = ({ target }) => {
    const mark = target.valueAsNumber;
    choose(mark === LATEST_MARK ? "" : new Date(timeAt(mark, ...spanOf(currentHealth()))).toISOString());
  };
}

// Moves the controls to the time that the server used, except the one that the reader is working.
export function drawClock(chosen, used, health) {
  byId("latest").ariaPressed = chosen === "";
  byId("now").ariaPressed = chosen === "now";
  if (Number.isNaN(Date.parse(used))) return;
  if (document.activeElement !== byId("date")) byId("date").value = toSeconds(used);
  if (document.activeElement !== byId("time")) byId("time").value = markOf(Date.parse(used), ...spanOf(health));
}
