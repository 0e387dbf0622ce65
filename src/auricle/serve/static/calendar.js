// One month of totals: a heat map of its days, and a table of its nights.

import { createElement, getElement, renderChildren } from "./dom.js";
import { DAY_MS, floorTime, formatCount, formatDuration, formatIsoDate, formatLevel, formatLongDate, formatMonth, formatNumber, formatShortDate, getCurrentTime, parseClockTime } from "./format.js";

const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -7, ArrowDown: 7 };
const INTENSITY_COUNT = 4;
const COLLAPSED_NIGHT_COUNT = 7;
const calendar = getElement("calendar");
let areNightsExpanded = false;

const getWeekday = (time) => new Date(time).getUTCDay() || 7; // Monday is 1.

/** The start of the month that is `step` months after that of `time`. */
export const getMonthStart = (time, step = 0) => Date.UTC(new Date(time).getUTCFullYear(), new Date(time).getUTCMonth() + step);

/** `from` and `to` are the selected dates, if any. `onSelect` receives a date. */
export function renderCalendar(month, totals, { from, to }, onSelect) {
  const counts = new Map(totals.map(({ start, count }) => [start.slice(0, 10), count]));
  const [minCount, maxCount] = [Math.min(...counts.values()), Math.max(...counts.values())];
  const today = floorTime(getCurrentTime(), DAY_MS);
  const weekEnd = today + (8 - getWeekday(today)) * DAY_MS;
  const monthDays = Array.from({ length: (getMonthStart(month, 1) - month) / DAY_MS }, (_, index) => month + index * DAY_MS);
  // The current month ends with the current week, unless a recorder's wrong clock has put events after it.
  const isTruncated = monthDays.includes(today) && totals.every(({ start }) => parseClockTime(start) < weekEnd);
  const days = isTruncated ? monthDays.filter((day) => day < weekEnd) : monthDays;
  const tabStop = [from && parseClockTime(from), today, month].find((day) => days.includes(day));
  const cells = days.map((day) => {
    const date = formatIsoDate(day);
    const count = counts.get(date) ?? 0;
    const attributes = {
      "data-key": date,
      "data-intensity": count && Math.ceil((INTENSITY_COUNT * (count - minCount + 1)) / (maxCount - minCount + 1)),
      title: `${formatLongDate(day)}: ${formatCount(count, "event")}`,
      "aria-pressed": String(Boolean(from && to) && from <= date && date <= to),
      "aria-current": day === today && "date",
      class: day > today && "future",
      tabindex: day === tabStop ? 0 : -1,
      style: day === month && `grid-column: ${getWeekday(day)}`,
      onclick: () => onSelect(date),
    };
    return createElement("button", attributes, new Date(day).getUTCDate(), count > 0 && createElement("small", {}, ` ${formatNumber(count)}`));
  });
  renderChildren(getElement("month"), formatMonth(month));
  renderChildren(calendar, WEEKDAYS.map((name) => createElement("span", { "aria-hidden": "true" }, name)), cells);
}

export function renderNights(totals, selectedDate, onSelect) {
  const maxCount = Math.max(...totals.map(({ count }) => count));
  const rows = totals.toReversed().slice(0, areNightsExpanded ? Infinity : COLLAPSED_NIGHT_COUNT).map((total) => {
    const date = total.start.slice(0, 10);
    const button = createElement("button", { "aria-pressed": String(date === selectedDate), onclick: () => onSelect(date) }, formatShortDate(parseClockTime(date)));
    return createElement("tr", { "data-key": date },
      createElement("th", { scope: "row" }, button),
      createElement("td", { class: "bar", style: `--width: ${(100 * total.count) / maxCount}%` }, formatNumber(total.count)),
      createElement("td", {}, formatDuration(total.seconds)),
      createElement("td", {}, formatLevel(total.max_level_dbfs)));
  });
  const headings = ["Night of", "Events", "Duration", "Loudest"].map((text) => createElement("th", { scope: "col" }, text));
  const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, headings)), createElement("tbody", {}, rows));
  const onclick = () => {
    areNightsExpanded = !areNightsExpanded;
    renderNights(totals, selectedDate, onSelect);
  };
  renderChildren(getElement("nights"),
    createElement("h2", {}, "Nights"),
    rows.length ? table : createElement("p", { class: "empty" }, "No events at night in this month."),
    totals.length > COLLAPSED_NIGHT_COUNT && createElement("button", { class: "text-button", onclick }, areNightsExpanded ? "Show fewer nights" : `Show all ${totals.length} nights`));
}

calendar.onkeydown = (event) => {
  if (!(event.key in KEY_STEPS)) return;
  event.preventDefault();
  const cells = [...calendar.querySelectorAll("button")];
  cells[cells.indexOf(event.target) + KEY_STEPS[event.key]]?.focus();
};
