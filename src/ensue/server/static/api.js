// Calls to the server. Each fails with a message that can be shown as it is.
const PATIENCE_SECONDS = { audience: 120, outcomes: 600 };
const USUAL_PATIENCE_SECONDS = 10;
const PAUSE_MS = 100;

let authorization = {};

// A header holds bytes, and the server's key is in UTF-8. No header can hold a control character.
export function useKey(text) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(text.trim()));
  authorization = /\p{Cc}/u.test(text.trim()) ? {} : { authorization: `Bearer ${bytes}` };
}

async function call(path, query, options) {
  const headers = { "content-type": "application/json", ...authorization };
  const seconds = PATIENCE_SECONDS[path] ?? USUAL_PATIENCE_SECONDS;
  const timeout = AbortSignal.timeout(seconds * 1000);
  const signal = options.signal ? AbortSignal.any([options.signal, timeout]) : timeout;
  let response, content;
  try {
    response = await fetch(path + queryText(query), { ...options, headers, signal });
    content = await response.json();
  } catch {
    if (timeout.aborted) throw new Error(`The server did not answer within ${seconds} seconds.`);
    if (!response) throw new Error("The server cannot be reached.");
    throw new Error(`The server's reply (status ${response.status}) cannot be read.`); // a proxy's own error page
  }
  if (response.ok) return content;
  const error = new Error(content.error ?? `The server replied with status ${response.status}.`);
  throw Object.assign(error, { needsKey: response.status === 401 });
}

// A list is a parameter that is repeated.
export function queryText(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const get = (path, query, signal) => call(path, query, { signal });
export const post = (path, body, signal) => call(path, {}, { method: "POST", body: JSON.stringify(body), signal });

// For a part that may fail without taking the others with it.
export const orError = (promise) => promise.catch((error) => ({ error: error.message }));

// To a caller whom it does not trust, /health tells only its status. Any other route tells why.
export async function getHealth(signal) {
  const health = await get("health", {}, signal);
  if (!health.model) await get("search", { k: 1 }, signal);
  return health;
}

// Each call cancels the one before, so a late reply never replaces a newer one. The pause before it starts keeps
// typing and dragging from flooding the server.
export function newestOnly(load, use) {
  let controller = new AbortController();
  return (pause = PAUSE_MS) => {
    controller.abort();
    controller = new AbortController();
    const { signal } = controller;
    setTimeout(async () => {
      const result = signal.aborted || await load(signal);
      if (!signal.aborted) use(result);
    }, pause);
  };
}
