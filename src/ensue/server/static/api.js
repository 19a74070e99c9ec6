// Calls to the server. Each fails with a message that can be shown as it is.
const PATIENCE_SECONDS = 10;
const PAUSE_MS = 100;

let key = "";

export function useKey(text) {
  key = text;
}

async function call(path, options) {
  const headers = { "content-type": "application/json" };
  if (key) headers.authorization = `Bearer ${key}`;
  const timeout = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
  const signal = options.signal ? AbortSignal.any([options.signal, timeout]) : timeout;
  let response, content;
  try {
    response = await fetch(path, { ...options, headers, signal });
    content = await response.json();
  } catch {
    if (timeout.aborted) throw new Error(`The server did not answer within ${PATIENCE_SECONDS} seconds.`);
    if (!response) throw new Error("The server cannot be reached.");
    throw new Error(`The server's reply (status ${response.status}) cannot be read.`); // a proxy's own error page
  }
  if (!response.ok) throw new Error(content.error ?? `The server replied with status ${response.status}.`);
  return content;
}

export const get = (path, query, signal) => call(`${path}?${new URLSearchParams(query)}`, { signal });
export const post = (path, body, signal) => call(path, { method: "POST", body: JSON.stringify(body), signal });

// Each call cancels the one before, so a late reply never replaces a newer one. The pause before it starts keeps
// typing and dragging from flooding the server.
export function newestOnly(work, fail) {
  let controller = new AbortController();
  return () => {
    controller.abort();
    controller = new AbortController();
    const { signal } = controller;
    const start = () => work(signal).catch((error) => signal.aborted || fail(error.message));
    setTimeout(() => signal.aborted || start(), PAUSE_MS);
  };
}
