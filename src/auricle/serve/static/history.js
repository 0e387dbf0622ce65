// The History view. Its filters are in the URL's fragment, so they survive a reload and can be bookmarked.

import { buildQuery, createLoader, fetchEvents, fetchJson, status, subscribe } from "./api.js";
import { getMonthStart, renderCalendar, renderNights } from "./calendar.js";
import { getElement, renderChildren, renderOptions } from "./dom.js";
import { renderEventList } from "./event_list.js";
import { DAY_MS, formatIsoDate, formatIsoRange, formatShortDate, getCurrentTime, getNightInterval, parseClockTime } from "./format.js";
import { listLabelOptions } from "./labels.js";
import { createOutageNote } from "./timeline.js";

const PAGE_SIZE = 50;
const MIN_NIGHT_COUNT = 7;
const DATE_NAMES = ["from", "to", "night"];
const [view, form] = ["history-view", "filters"].map(getElement);
let parameters = {}; // source, label, pinned, has_clip and DATE_NAMES.
let rowCount = PAGE_SIZE;
let month, page, formQuery;

/** Converts `parameters` to those of GET /api/events. */
function buildFilter() {
  const { source, label, pinned, has_clip, from, to, night } = parameters;
  const range = night ? formatIsoRange(getNightInterval(parseClockTime(night), status.night)) : { start: from, end: to && formatIsoDate(parseClockTime(to) + DAY_MS) };
  return { source, label, pinned, has_clip, ...range };
}

function formatTitle() {
  const [from, to, night] = DATE_NAMES.map((name) => parameters[name] && formatShortDate(parseClockTime(parameters[name])));
  if (night) return `Night of ${night}`;
  if (from && to) return parameters.from === parameters.to ? from : `${from} to ${to}`;
  return from ? `Since ${from}` : to ? `Until ${to}` : "All dates";
}

function setParameters(changes) {
  location.hash = `history?${buildQuery({ ...parameters, ...changes })}`;
}

function selectDates(dates) {
  setParameters({ from: "", to: "", night: "", ...dates });
  revealResults();
}

/** On a narrow screen the results are below the calendar. */
function revealResults() {
  if (getElement("results").offsetTop > getElement("nights").offsetTop) getElement("results").scrollIntoView();
}

export async function loadHistory(newParameters) {
  for (const name of DATE_NAMES) if (!/^\d{4}-\d\d-\d\d$/.test(newParameters[name]) || isNaN(parseClockTime(newParameters[name]))) delete newParameters[name];
  const isNewNight = newParameters.night && newParameters.night !== parameters.night;
  const getDate = ({ night, to, from }) => night || to || from;
  const date = getDate(newParameters);
  if (!month || (date && date !== getDate(parameters))) month = getMonthStart(date ? parseClockTime(date) : getCurrentTime());
  if (buildQuery(newParameters) !== buildQuery(parameters)) rowCount = PAGE_SIZE;
  parameters = newParameters;
  getElement("export").href = `api/events.csv?${buildQuery(buildFilter())}`;
  getElement("clear-filters").hidden = !buildQuery(parameters);
  await Promise.all([loadEvents(), loadTotals()]);
  if (isNewNight) revealResults();
}

/** The timeline of a selected day or night, for its outages. */
function fetchTimeline() {
  const { source, start, end } = buildFilter();
  const isSinglePeriod = parameters.night || (parameters.from && parameters.from === parameters.to);
  return isSinglePeriod && fetchJson("timeline", { source, start, end, bin_seconds: DAY_MS / 1000 });
}

const loadEvents = createLoader(
  () => Promise.all([fetchEvents(buildFilter(), rowCount), fetchJson("source-names"), fetchTimeline()]),
  ([newPage, sourceNames, timeline]) => {
    page = newPage;
    renderChildren(getElement("outages"), timeline && createOutageNote(timeline));
    renderForm(sourceNames);
    renderEvents();
  },
);

const loadTotals = createLoader(
  () => {
    const { source, label } = parameters;
    const fetchTotals = (period, start) => fetchJson("totals", { period, source, label, ...formatIsoRange({ start, end: getMonthStart(month, 1) }) });
    // Early in the current month, the latest nights include those of the previous month.
    const firstNight = month === getMonthStart(getCurrentTime()) ? Math.min(month, getCurrentTime() - MIN_NIGHT_COUNT * DAY_MS) : month;
    return Promise.all([month, fetchTotals("day", month), fetchTotals("night", firstNight)]);
  },
  ([loadedMonth, days, nights]) => {
    renderCalendar(loadedMonth, days, parameters, (date) => selectDates({ from: date, to: date }));
    renderNights(nights, parameters.night, (night) => selectDates({ night }));
  },
);

function renderForm(sourceNames) {
  const rooms = new Set([...sourceNames, parameters.source].filter(Boolean));
  renderOptions(form.elements.source, [["", "All rooms"], ...[...rooms].map((name) => [name, name])]);
  renderOptions(form.elements.label, [["", "All sounds"], ...listLabelOptions(parameters.label, ...new Set(page.events.map(({ label }) => label)))]);
  // An assignment would interrupt typing in a date input, so only changed values are assigned.
  if (formQuery === buildQuery(parameters)) return;
  formQuery = buildQuery(parameters);
  for (const control of form.elements) {
    const value = parameters[control.name] ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== value) control.value = value;
  }
}

function renderEvents() {
  if (view.hidden || !page) return;
  getElement("results-title").textContent = formatTitle();
  renderEventList(getElement("events"), page.events, buildQuery(parameters) ? "No events match these filters." : "No events yet.");
  getElement("load-more").hidden = !page.hasMore;
}

subscribe("selection", renderEvents);
form.onsubmit = (event) => event.preventDefault();
form.onchange = ({ target }) => {
  if (!target.validity.valid) return;
  const value = target.type === "checkbox" && !target.checked ? "" : target.value;
  setParameters({ [target.name]: value, ...(target.type === "date" && { night: "" }) });
};
getElement("load-more").onclick = async () => {
  rowCount += PAGE_SIZE;
  await loadEvents();
  view.querySelectorAll(".event")[rowCount - PAGE_SIZE]?.focus({ preventScroll: true });
};
for (const [id, step] of [["previous-month", -1], ["next-month", 1]]) {
  getElement(id).onclick = () => {
    month = getMonthStart(month, step);
    return loadTotals();
  };
}
