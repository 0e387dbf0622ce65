// The Today view: the latest night, a timeline for each room, and the latest events.

import { createLoader, fetchEvents, fetchJson, status, subscribe, updateStatus } from "./api.js";
import { getElement, renderChildren, showToast } from "./dom.js";
import { renderEventList } from "./event_list.js";
import { DAY_MS, HOUR_MS, MINUTE_MS, floorTime, formatIsoRange, getCurrentTime, getNightInterval } from "./format.js";
import { createNightSummary, fetchNightSummary } from "./night.js";
import { createRoomCard, createRoomStatus } from "./timeline.js";

const LATEST_COUNT = 12;
const view = getElement("today-view");
const expandedRooms = new Set();
let rangeName = "today";
let timeline, nightSummary, latest;

/** The latest night that has started by `time`. */
function getLatestNight(time) {
  const night = getNightInterval(floorTime(time, DAY_MS), status.night);
  return night.start <= time ? night : getNightInterval(floorTime(time, DAY_MS) - DAY_MS, status.night);
}

function getTimelineQuery() {
  const now = getCurrentTime();
  if (rangeName === "night") return { ...formatIsoRange(getLatestNight(now)), bin_seconds: 60 };
  if (rangeName === "hour") {
    const end = floorTime(Date.parse(status.time), MINUTE_MS) + 2 * MINUTE_MS;
    return { start: new Date(end - HOUR_MS - 2 * MINUTE_MS).toISOString(), end: new Date(end).toISOString(), bin_seconds: 10 };
  }
  // Today includes the whole of a night that crosses its midnight.
  const midnight = floorTime(now, DAY_MS);
  const night = getLatestNight(midnight);
  return { ...formatIsoRange({ start: night.end > midnight ? night.start : midnight, end: floorTime(now, HOUR_MS) + HOUR_MS }), bin_seconds: 120 };
}

export const loadToday = createLoader(
  () => Promise.all([fetchJson("timeline", getTimelineQuery()), fetchNightSummary(getLatestNight(getCurrentTime())), fetchEvents({}, LATEST_COUNT)]),
  (data) => {
    [timeline, nightSummary, latest] = data;
    renderView();
  },
);

function renderView() {
  if (view.hidden || !timeline) return;
  const names = new Set([...status.sources.map(({ name }) => name), ...timeline.lanes.map(({ source }) => source)]);
  const toggleRoom = (name) => {
    if (!expandedRooms.delete(name)) expandedRooms.add(name);
    renderView();
  };
  renderChildren(getElement("rooms"), [...names].map((name) => createRoomCard(name, timeline, expandedRooms.has(name), () => toggleRoom(name))));
  renderChildren(getElement("night"), createNightSummary(nightSummary));
  renderEventList(getElement("latest"), latest.events, "No events yet. New events appear here as they occur.");
  for (const button of getElement("ranges").children) button.setAttribute("aria-pressed", button.value === rangeName);
}

subscribe("selection", renderView);
subscribe("status", () => {
  getElement("no-sources").hidden = status.sources.length > 0;
  getElement("no-clips").hidden = status.clips_enabled;
  const cards = [...view.querySelectorAll(".room")];
  for (const card of cards) renderChildren(card.firstChild, createRoomStatus(card.dataset.key));
  if (status.sources.some(({ name }) => !cards.some((card) => card.dataset.key === name))) renderView();
});

for (const button of getElement("ranges").children) {
  button.onclick = () => {
    rangeName = button.value;
    return loadToday();
  };
}
getElement("enable-clips").onclick = async () => {
  await updateStatus("PUT", "clips", { enabled: true });
  getElement("title").focus();
  showToast("Clips are on. New events can be played.");
};
