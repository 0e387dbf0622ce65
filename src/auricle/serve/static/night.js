// The summary of one night, with the preceding nights for comparison.

import { buildQuery, fetchEvents, fetchJson } from "./api.js";
import { createElement, createIcon } from "./dom.js";
import { DAY_MS, formatCount, formatDuration, formatIsoDate, formatIsoRange, formatIsoTime, formatLabel, formatLevel, formatMinute, formatNumber, formatShortDate, getCurrentTime, joinDetails } from "./format.js";
import { createLabel } from "./labels.js";
import { openEvent } from "./player.js";
import { createOutageNote } from "./timeline.js";

const NIGHT_COUNT = 14;
const MAX_CHIP_COUNT = 5;

const sumValues = (items, name) => items.reduce((sum, item) => sum + item[name], 0);
const findMaximum = (items, name) => items.reduce((best, item) => ((item[name] ?? -Infinity) > (best[name] ?? -Infinity) ? item : best));

export async function fetchNightSummary(night) {
  const [labelTotals, nightTotals, timeline, earlier] = await Promise.all([
    fetchJson("totals", { period: "night", by_label: true, ...formatIsoRange(night) }),
    fetchJson("totals", { period: "night", start: formatIsoTime(night.start - NIGHT_COUNT * DAY_MS) }),
    fetchJson("timeline", { ...formatIsoRange(night), bin_seconds: 3600 }), // For its outages and its UTC offsets.
    fetchEvents({ end: formatIsoTime(night.end) }, 1),
  ]);
  labelTotals.sort((first, second) => second.count - first.count);
  return { night, labelTotals, nightTotals, timeline, hasHistory: earlier.events.length > 0 };
}

export function createNightSummary({ night, labelTotals, nightTotals, timeline, hasHistory }) {
  const title = getCurrentTime() < night.end ? "Tonight so far" : "Last night";
  const loudest = labelTotals.length > 0 && findMaximum(labelTotals, "max_level_dbfs");
  const loudestText = loudest && loudest.max_level_dbfs !== null && `loudest: ${formatLabel(loudest.label)}, ${formatLevel(loudest.max_level_dbfs)}`;
  const emptyText = hasHistory ? "No events" : "No history yet";
  const hiddenCount = labelTotals.length - MAX_CHIP_COUNT;
  return [
    createElement("h2", {}, createIcon("night"), title, createElement("small", {}, `${formatMinute(night.start)}–${formatMinute(night.end)}`)),
    createElement("p", { class: "headline" }, loudest ? formatCount(sumValues(labelTotals, "count"), "event") : emptyText),
    createTrend(night, nightTotals),
    loudest && createElement("p", { class: "details" }, joinDetails(`${formatDuration(sumValues(labelTotals, "seconds"))} in total`, loudestText)),
    loudest && createElement("div", { class: "chips" },
      labelTotals.slice(0, MAX_CHIP_COUNT).map((total) => createChip(total, night)),
      createElement("a", { href: `#history?${buildQuery({ night: formatIsoDate(night.start) })}` }, hiddenCount > 0 ? `${hiddenCount} more` : "List all")),
    createOutageNote(timeline),
  ];
}

function createChip({ label, count }, night) {
  const onclick = async () => {
    const events = (await fetchEvents({ label, ...formatIsoRange(night) })).events.filter(({ verdict }) => verdict !== "wrong").reverse();
    const playableEvents = events.filter((event) => event.clip_url);
    if (events.length) openEvent(findMaximum(playableEvents.length ? playableEvents : events, "level_dbfs"), events);
  };
  return createElement("button", { "data-key": label, title: "Play the loudest", onclick }, createLabel(label), createElement("small", {}, formatNumber(count)));
}

function createTrend(night, totals) {
  const starts = Array.from({ length: NIGHT_COUNT }, (_, index) => night.start - (NIGHT_COUNT - 1 - index) * DAY_MS);
  const counts = starts.map((start) => totals.find((total) => total.start.startsWith(formatIsoDate(start)))?.count ?? 0);
  const bars = counts.map((count, index) => createElement("span", {
    style: `height: ${(100 * count) / Math.max(...counts, 1)}%`,
    title: `${formatShortDate(starts[index])}: ${formatCount(count, "event")}`,
  }));
  const description = `Events in the last ${NIGHT_COUNT} nights: ${counts.join(", ")}`;
  return createElement("div", { class: "trend", role: "img", "aria-label": description },
    createElement("div", {}, bars), `${NIGHT_COUNT} nights`);
}
