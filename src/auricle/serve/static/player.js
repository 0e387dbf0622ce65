// The panel of the selected event: playback, verdicts, pinning, download and deletion.

import { publish, sendRequest, subscribe } from "./api.js";
import { loadClip, playClip } from "./audio.js";
import { confirmAction, createElement, getElement, renderChildren, renderOptions, setEnabled, showDialog, showToast, toggleField } from "./dom.js";
import { formatDateTime, formatDuration, formatLabel, formatLevel, getDurationSeconds, joinDetails } from "./format.js";
import { createLabel, listLabelOptions } from "./labels.js";

const NO_CLIP_REASONS = {
  disabled: "No audio: clips were off at the time. They can be switched on in Settings.",
  speech: "No audio: the clip contained speech, and was discarded.",
  disk_full: "No audio: the disk was full.",
  expired: "No audio: the clip has expired. Pin an event to keep its clip.",
};
const SHORTCUTS = { n: "next", p: "previous", r: "right", w: "wrong", escape: "close" };
const panel = getElement("player");
let queue = []; // The events that Previous and Next step through.
let openingElement = null;

export let selectedEvent = null;

/** Opens the panel with `event`, which is one of `events`, and plays its clip. */
export function openEvent(event, events) {
  queue = [...events];
  openingElement = document.activeElement;
  selectEvent(event);
  getElement(event.clip_url ? "play" : "player").focus({ preventScroll: true });
}

export function closePlayer() {
  if (!selectedEvent) return;
  const hadFocus = panel.contains(document.activeElement);
  const selectedRow = document.querySelector(`main > :not([hidden]) .event[aria-current]`);
  const target = openingElement.matches(".event") || !openingElement.isConnected ? (selectedRow ?? openingElement) : openingElement;
  selectEvent(null);
  if (hadFocus) (target.isConnected ? target : getElement("title")).focus({ preventScroll: true });
}

function selectEvent(event, shouldPlay = true) {
  selectedEvent = event;
  loadClip(event?.clip_url);
  if (event?.clip_url && shouldPlay) playClip();
  panel.hidden = !event;
  if (event) renderPanel();
  publish("selection");
}

const getAdjacentEvent = (step) => queue[queue.findIndex(({ id }) => id === selectedEvent.id) + step];

function renderPanel() {
  const event = selectedEvent;
  const time = formatDateTime(event.start) + event.start.slice(16, 19);
  const detection = event.verdict === "relabeled" && `detected as ${formatLabel(event.detected_label)}`;
  const details = joinDetails(formatDuration(getDurationSeconds(event)), formatLevel(event.level_dbfs), `score\xa0${event.score.toFixed(2)}`, detection);
  const lines = [joinDetails(event.source, time), details].map((text) => createElement("p", { class: "muted" }, text));
  renderChildren(getElement("player-event"), createElement("h2", {}, createLabel(event.label)), lines);
  if (!event.clip_url && getElement("playback").contains(document.activeElement)) panel.focus();
  getElement("playback").hidden = !event.clip_url;
  getElement("no-clip").hidden = Boolean(event.clip_url);
  getElement("no-clip").textContent = event.is_ongoing ? "This event has not ended yet." : (NO_CLIP_REASONS[event.no_clip_reason] ?? "No audio.");
  getElement("download").href = event.clip_url ?? "";
  const pressedStates = { right: event.verdict === "right", wrong: event.verdict === "wrong", relabel: event.verdict === "relabeled", pin: event.is_pinned };
  for (const [id, isPressed] of Object.entries(pressedStates)) getElement(id).setAttribute("aria-pressed", isPressed);
  const enabledStates = { previous: getAdjacentEvent(-1), next: getAdjacentEvent(1), download: event.clip_url, delete: !event.is_ongoing };
  for (const [id, isEnabled] of Object.entries(enabledStates)) setEnabled(getElement(id), isEnabled);
}

async function updateEvent(update, { id } = selectedEvent) {
  applyEvent(await sendRequest("PATCH", `events/${id}`, update));
  publish("change");
}

async function toggleVerdict(verdict) {
  const isCleared = selectedEvent.verdict === verdict;
  await updateEvent({ verdict: isCleared ? null : verdict });
  showToast(isCleared ? "Verdict removed." : `Marked ${verdict}. Apply it with “Learn from verdicts” at the top of the page.`);
}

async function relabelEvent() {
  const event = selectedEvent;
  const dialog = getElement("relabel-dialog");
  const { label, custom } = dialog.querySelector("form").elements;
  renderOptions(label, [["", "A new sound…"], ...listLabelOptions(event.label, ...queue.map(({ label }) => label))]);
  label.value = event.label;
  label.onchange = () => toggleField(custom, !label.value);
  label.onchange();
  if (await showDialog(dialog)) await updateEvent({ label: label.value || custom.value.trim() }, event);
}

async function deleteEvent() {
  const { id, label, is_pinned, clip_url } = selectedEvent;
  const question = `Delete this ${is_pinned ? "pinned " : ""}${formatLabel(label)} event${clip_url ? " and its clip" : ""}? This cannot be undone.`;
  if (!(await confirmAction(question, "Delete"))) return;
  await sendRequest("DELETE", `events/${id}`);
  removeEvent(id);
  publish("change");
  showToast("Event deleted.");
}

function applyEvent(event) {
  queue = queue.map((queuedEvent) => (queuedEvent.id === event.id ? event : queuedEvent));
  if (event.id !== selectedEvent?.id) return;
  if (event.clip_url !== selectedEvent.clip_url) loadClip(event.clip_url);
  selectedEvent = event;
  renderPanel();
}

function removeEvent(id) {
  const isSelected = id === selectedEvent?.id;
  const nextEvent = isSelected && (getAdjacentEvent(1) ?? getAdjacentEvent(-1));
  queue = queue.filter((event) => event.id !== id);
  if (nextEvent) selectEvent(nextEvent, false);
  else if (isSelected) closePlayer();
}

/** An ongoing event ends and gains its clip, and another page can edit or delete the event. */
async function refreshEvent() {
  const event = selectedEvent;
  if (!event) return;
  try {
    const currentEvent = await sendRequest("GET", `events/${event.id}`);
    if (selectedEvent === event) applyEvent(currentEvent);
  } catch (error) {
    if (error.status !== 404) throw error;
    removeEvent(event.id);
  }
}

subscribe("change", refreshEvent);
subscribe("selection", refreshEvent);

const clickHandlers = {
  previous: () => selectEvent(getAdjacentEvent(-1)),
  next: () => selectEvent(getAdjacentEvent(1)),
  close: closePlayer,
  right: () => toggleVerdict("right"),
  wrong: () => toggleVerdict("wrong"),
  relabel: relabelEvent,
  pin: () => updateEvent({ is_pinned: !selectedEvent.is_pinned }),
  delete: deleteEvent,
};
for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).onclick = handler;

panel.onkeydown = ({ key, ctrlKey, metaKey, altKey }) => {
  if (!ctrlKey && !metaKey && !altKey) getElement(SHORTCUTS[key.toLowerCase()])?.click();
};
