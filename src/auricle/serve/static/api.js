// The HTTP API, and the page's messages:
//   "status"      a new `ServiceStatus`, each second
//   "connection"  whether the server replied
//   "change"      the stored events or outages may have changed
//   "selection"   the player shows another event

const POLL_INTERVAL_MS = 1000;
const STATUS_TIMEOUT_MS = 10_000;
const CHANGE_INTERVAL_MS = 3000; // Limits the queries of a page while events are frequent.
const MAX_PAGE_SIZE = 1000;
const messages = new EventTarget();
let publishedVersion = null;
let nextChangeTime = 0;

export let status = null;

export const subscribe = (type, handler) => messages.addEventListener(type, ({ detail }) => handler(detail));
export const publish = (type, detail) => messages.dispatchEvent(new CustomEvent(type, { detail }));

export const buildQuery = (parameters) => new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
export const fetchJson = (path, parameters = {}) => sendRequest("GET", `${path}?${buildQuery(parameters)}`);

export class RequestError extends Error {}

export async function sendRequest(method, path, body, signal) {
  const options = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}`, { method, signal, ...options }).catch(() => {
    throw new RequestError("The server cannot be reached.");
  });
  if (response.status === 401) location.reload(); // The server replies with its login form.
  if (response.ok) return response.status === 204 ? null : response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new RequestError(detail ?? `The server replied with status ${response.status}.`), { status: response.status });
}

/** Resolves to the newest `count` events that match `filter`, and whether older ones exist. */
export async function fetchEvents(filter, count = MAX_PAGE_SIZE) {
  const events = [];
  let cursor = null;
  do {
    const page = await fetchJson("events", { ...filter, cursor, limit: Math.min(count - events.length, MAX_PAGE_SIZE) });
    events.push(...page.events);
    cursor = page.next_cursor;
  } while (cursor && events.length < count);
  return { events, hasMore: Boolean(cursor) };
}

/** Calls a route that returns the status. */
export async function updateStatus(method, path, body, signal) {
  status = await sendRequest(method, path, body, signal);
  publish("status");
}

/** Returns a function that passes the result of `fetchData` to `applyData`, unless a later call has already done so. */
export function createLoader(fetchData, applyData) {
  let callCount = 0;
  let appliedCount = 0;
  return async () => {
    const callNumber = ++callCount;
    const data = await fetchData();
    if (callNumber < appliedCount) return;
    appliedCount = callNumber;
    applyData(data);
  };
}

export async function pollStatus() {
  if (!document.hidden || !status) {
    const isConnected = await updateStatus("GET", "status", null, AbortSignal.timeout(STATUS_TIMEOUT_MS)).then(() => true, () => false);
    publish("connection", isConnected);
    // The minute is part of the version, because the timelines advance without events too.
    const version = isConnected && `${status.revision} ${status.time.slice(0, 16)}`;
    if (version && version !== publishedVersion && performance.now() >= nextChangeTime) {
      nextChangeTime = publishedVersion ? performance.now() + CHANGE_INTERVAL_MS : 0;
      publishedVersion = version;
      publish("change");
    }
  }
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}
