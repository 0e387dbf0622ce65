// The card of one room: its state and level, and a lane for each detected class and for its outages.
// Positions are elapsed time (Unix milliseconds), so a night in which daylight saving ends is an hour wider.

import { fetchEvents, status } from "./api.js";
import { createElement, createIcon, showToast } from "./dom.js";
import { HOUR_MS, MINUTE_MS, floorTime, formatCount, formatDateTime, formatDuration, formatLabel, formatLevel, formatMinute, formatNumber, parseClockTime } from "./format.js";
import { createLabel, createSourceState, getLabelStyle } from "./labels.js";
import { openEvent, selectedEvent } from "./player.js";

const COLLAPSED_LANE_COUNT = 5;
const MIN_OUTAGE_SECONDS = 60; // For a note. Lanes also show shorter outages.
const METER_RANGE_DB = 80;
const MAX_LISTED_OUTAGE_COUNT = 5;
const MAX_TICK_COUNT = 6;
const TICK_INTERVALS_MS = [15 * MINUTE_MS, ...[1, 2, 3, 4, 6, 12].map((hours) => hours * HOUR_MS)];

const clampPercent = (fraction) => 100 * Math.min(Math.max(fraction, 0), 1);
const getPercent = (time, { start, end }) => clampPercent((time - Date.parse(start)) / (Date.parse(end) - Date.parse(start)));
const getOutageStart = (outage) => (outage.start ? Date.parse(outage.start) : -Infinity);
const getOutageEnd = (outage) => Date.parse(outage.end ?? status.time);

/** The duration of the parts of `outages` that are within `range`. */
function sumOutageSeconds(outages, range) {
  const getOverlap = (outage) => Math.min(getOutageEnd(outage), Date.parse(range.end)) - Math.max(getOutageStart(outage), Date.parse(range.start));
  return outages.reduce((sum, outage) => sum + Math.max(getOverlap(outage), 0) / 1000, 0);
}

export function createOutageNote(timeline) {
  const durations = [...Map.groupBy(timeline.outages, ({ source }) => source)].map(([source, outages]) => [source, sumOutageSeconds(outages, timeline)]);
  const texts = durations.filter(([, seconds]) => seconds >= MIN_OUTAGE_SECONDS).map(([source, seconds]) => `${source} for ${formatDuration(seconds)}`);
  return texts.length > 0 && createElement("p", { class: "outage-note" }, createIcon("warning"), `Not listening: ${texts.join(", ")}`);
}

/** The part of a card that changes each second. */
export function createRoomStatus(name) {
  const source = status.sources.find((source) => source.name === name);
  const level = source?.state === "online" ? source.level_dbfs : null;
  return [
    createElement("h3", {}, name),
    source ? createSourceState(source) : createElement("span", { class: "state" }, "Removed"),
    createElement("span", { class: "active-labels" }, source?.active_labels.map(createLabel)),
    level !== null && createElement("span", { class: "level", style: `--level: ${clampPercent(1 + level / METER_RANGE_DB)}%` }, formatLevel(level)),
    source?.state === "offline" && createElement("p", { class: "reason" }, `Since ${formatDateTime(source.since)}: ${source.reason}`),
  ];
}

export function createRoomCard(name, timeline, isExpanded, onToggle) {
  const countEvents = ({ spans }) => spans.reduce((sum, [, , count]) => sum + count, 0);
  const lanes = timeline.lanes.filter(({ source }) => source === name).map((lane) => ({ ...lane, count: countEvents(lane) }));
  const outages = timeline.outages.filter(({ source }) => source === name);
  const hiddenCount = lanes.length > COLLAPSED_LANE_COUNT + 1 ? lanes.length - COLLAPSED_LANE_COUNT : 0;
  const visibleLanes = lanes.sort((first, second) => second.count - first.count).slice(0, isExpanded ? Infinity : lanes.length - hiddenCount);
  return createElement("section", { class: "card room", "data-key": name, "aria-label": name },
    createElement("header", {}, createRoomStatus(name)),
    createElement("div", { class: "lanes", style: `--now: ${getPercent(Date.parse(status.time), timeline)}%` },
      lanes.length ? visibleLanes.map((lane) => createEventLane(lane, timeline)) : createLane("div", {}, "No events"),
      sumOutageSeconds(outages, timeline) >= 1 && createOutageLane(outages, timeline),
      createAxis(timeline)),
    hiddenCount > 0 && createElement("button", { class: "text-button", "aria-expanded": String(isExpanded), onclick: onToggle },
      isExpanded ? "Show fewer sounds" : `Show ${hiddenCount} more sounds`));
}

function createLane(tag, attributes, title, total, marks) {
  return createElement(tag, { class: "lane", ...attributes },
    createElement("span", {}, title), createElement("small", {}, total), createElement("span", { class: "track" }, marks));
}

function createEventLane({ source, label, spans, count }, timeline) {
  const intervals = spans.map((span) => span.slice(0, 2).map((seconds) => Date.parse(timeline.start) + 1000 * seconds));
  const isSelected = selectedEvent?.source === source && selectedEvent.label === label;
  const selectedIntervals = isSelected ? [[Date.parse(selectedEvent.start), Date.parse(selectedEvent.end)]] : [];
  const createPath = (pathIntervals, className) => {
    const percents = pathIntervals.map((interval) => interval.map((time) => getPercent(time, timeline).toFixed(2)));
    return createElement("path", { class: className, d: percents.map(([left, right]) => `M${left} 0H${right}V1H${left}z`).join("") });
  };
  // A click on the track opens the nearest event; any other activation opens the latest.
  const onclick = ({ target, clientX }) => {
    const bounds = target.closest(".track")?.getBoundingClientRect();
    const fraction = bounds ? (clientX - bounds.left) / bounds.width : 1;
    const time = Date.parse(timeline.start) + fraction * (Date.parse(timeline.end) - Date.parse(timeline.start));
    return openNearestEvent({ source, label }, time, timeline);
  };
  const chart = createElement("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none" }, createPath(intervals), createPath(selectedIntervals, "selected"));
  const attributes = { "data-key": label, style: getLabelStyle(label), "aria-label": `${formatLabel(label)}: ${formatCount(count, "event")}`, onclick };
  return createLane("button", attributes, createLabel(label), formatNumber(count), chart);
}

async function openNearestEvent(filter, time, timeline) {
  // The earlier page has no start, because an event that overlaps the timeline can start before it.
  const boundary = new Date(Math.min(time + 15 * MINUTE_MS, Date.parse(timeline.end))).toISOString();
  const pages = await Promise.all([fetchEvents({ ...filter, start: boundary, end: timeline.end }), fetchEvents({ ...filter, end: boundary })]);
  const isDrawn = ({ verdict, end }) => verdict !== "wrong" && Date.parse(end) > Date.parse(timeline.start);
  const events = pages.flatMap((page) => page.events).filter(isDrawn).reverse();
  const getDistance = ({ start, end }) => Math.max(Date.parse(start) - time, time - Date.parse(end), 0);
  if (events.length) openEvent(events.reduce((nearest, event) => (getDistance(event) <= getDistance(nearest) ? event : nearest)), events);
}

function createOutageLane(outages, timeline) {
  const describeOutage = ({ start, end, reason }) => `${start ? `${formatDateTime(start)} to` : "Until"} ${end ? formatDateTime(end) : "now"}: ${reason}`;
  const onclick = () => showToast(outages.slice(-MAX_LISTED_OUTAGE_COUNT).map(describeOutage).join("\n"));
  const marks = outages.map((outage) => createElement("span", {
    class: "outage",
    title: describeOutage(outage),
    style: `left: ${getPercent(getOutageStart(outage), timeline)}%; right: ${100 - getPercent(getOutageEnd(outage), timeline)}%`,
  }));
  return createLane("button", { "data-key": "", onclick }, "Not listening", formatDuration(sumOutageSeconds(outages, timeline)), marks);
}

function createAxis(timeline) {
  const [start, end] = [timeline.start, timeline.end].map(parseClockTime);
  const createTick = (time, percent) => createElement("span", { style: `--position: ${percent}%` }, formatMinute(time));
  const interval = TICK_INTERVALS_MS.find((interval) => end - start <= MAX_TICK_COUNT * interval);
  const ticks = [];
  if (end - start !== Date.parse(timeline.end) - Date.parse(timeline.start)) {
    ticks.push(createTick(start, 0), createTick(end, 100)); // The UTC offset changes at an unknown time in between.
  } else {
    for (let time = floorTime(start + interval - 1, interval); time <= end; time += interval) ticks.push(createTick(time, (100 * (time - start)) / (end - start)));
  }
  return createElement("div", { class: "axis", "data-key": "axis", "aria-hidden": "true" }, ticks);
}
