// A list of events, grouped by day.

import { createElement, createIcon, renderChildren } from "./dom.js";
import { DAY_MS, floorTime, formatDuration, formatLabel, formatLevel, formatLongDate, getCurrentTime, getDurationSeconds, joinDetails, parseClockTime } from "./format.js";
import { getLabelStyle } from "./labels.js";
import { openEvent, selectedEvent } from "./player.js";

const VERDICT_NAMES = { right: "Right", wrong: "Wrong", relabeled: "Corrected" };

export function renderEventList(container, events, emptyText) {
  const today = floorTime(getCurrentTime(), DAY_MS);
  const createDay = ([day, dayEvents]) => {
    const title = { 0: "Today", [DAY_MS]: "Yesterday" }[today - day] ?? formatLongDate(day);
    const rows = dayEvents.map((event) => createElement("li", { "data-key": event.id }, createRow(event, events)));
    return createElement("div", { "data-key": day }, createElement("h3", { class: "day" }, title), createElement("ul", {}, rows));
  };
  const days = [...Map.groupBy(events, ({ start }) => floorTime(parseClockTime(start), DAY_MS))];
  renderChildren(container, days.length ? days.map(createDay) : createElement("p", { class: "empty" }, emptyText));
}

function createRow(event, events) {
  const attributes = {
    class: "event",
    style: getLabelStyle(event.label),
    "data-verdict": event.verdict,
    "aria-current": event.id === selectedEvent?.id && "true",
    onclick: () => openEvent(event, events),
  };
  const symbol = { class: event.clip_url ? "symbol" : "symbol silent", role: "img", "aria-label": event.clip_url ? "Play" : "No audio" };
  const duration = event.is_ongoing ? "ongoing" : formatDuration(getDurationSeconds(event));
  return createElement("button", attributes,
    createElement("span", symbol, createIcon(event.clip_url ? "play" : "muted")),
    createElement("span", { class: "summary" },
      createElement("strong", {}, formatLabel(event.label)),
      createElement("small", {}, joinDetails(event.source, duration, formatLevel(event.level_dbfs)))),
    event.is_pinned && createElement("span", { class: "pinned", role: "img", "aria-label": "Pinned" }, createIcon("pin")),
    event.verdict && createElement("span", { class: "badge" }, VERDICT_NAMES[event.verdict]),
    createElement("time", { datetime: event.start }, event.start.slice(11, 16)));
}
