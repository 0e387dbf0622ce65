// The tables of totals, events and recordings.

const ROWS_PER_PAGE = 15;
const PERIODS_PER_PAGE = 72;

const createNameLabel = (track) => createElement("span", { className: "name", title: track.name }, track.name);
const hasLevels = () => lanes.some((lane) => lane.total.level !== null);
const formatSearchedSounds = () => lanes.map((lane) => lane.name).join(", ");

function createSoundLabel(lane, text = lane.name) {
  const label = createElement("span", { className: "sound", title: lane.name }, text);
  label.style.setProperty("--lane-color", lane.color);
  return label;
}

/** Columns for rows that have a `lane` and the fields of a total. */
function getTotalColumns() {
  const createColumn = (heading, className, format) => ({ heading, className, render: (row) => (row.lane ? format(row) : "") });
  return [
    { heading: "Sound", render: (row) => (row.lane ? createSoundLabel(row.lane) : "No events") },
    createColumn("Episodes", "number", (row) => formatNumber(row.episodeCount)),
    createColumn("Events", "number desktop-only", (row) => formatNumber(row.eventCount)),
    createColumn("Duration", "number", (row) => formatDuration(row.duration)),
    ...(hasLevels() ? [createColumn("Loudest", "number level", (row) => formatLevel(row.level))] : []),
  ];
}

function createPeriodHeading(period, previousPeriod) {
  const { track, time } = period;
  const isNewDate = track.hasClock && data.duration > DAY && (!previousPeriod || formatDate(previousPeriod.time) !== formatDate(time));
  const isNewTrack = !track.hasClock && tracks.length > 1 && previousPeriod?.track !== track;
  const prefix = createElement("small", {}, isNewDate ? formatDate(time) : isNewTrack ? createNameLabel(track) : "");
  const title = `${formatDuration(period.recordedSeconds)} recorded`;
  return createElement("span", { title }, prefix, formatUniqueTime(period, periodSeconds, false));
}

function createPeriodButton(period, { lane, maxDuration }) {
  const total = period.totals.get(lane);
  if (!total) return "";
  const onclick = () => {
    setLaneFilter(lane);
    revealInterval(period);
  };
  const details = [formatDuration(total.duration), formatLevel(total.level)].filter(Boolean);
  const counts = [formatCount(total.episodeCount, "episode"), formatCount(total.eventCount, "event")];
  const title = [lane.name, formatUniqueTime(period, periodSeconds), ...counts, ...details].join(", ");
  const button = createElement("button", { onclick, title }, formatNumber(total.eventCount));
  button.append(...details.map((text) => createElement("small", {}, text)));
  button.setAttribute("aria-label", title);
  button.style.setProperty("--lane-color", lane.color);
  button.style.setProperty("--intensity", `${8 + (42 * total.duration) / maxDuration}%`);
  return button;
}

function renderTotalsTable() {
  const section = getElement("totals");
  const allPeriods = periods.size > 1 ? [...periods.values()] : [];
  const rows = lanes.filter((lane) => lane.events.length).map((lane) => {
    const maxDuration = allPeriods.reduce((max, period) => Math.max(max, period.totals.get(lane)?.duration ?? 0), 0);
    return { lane, maxDuration, ...lane.total };
  });
  const unit = periodSeconds === HOUR ? "hour" : "minute";
  section.querySelector("h2").textContent = allPeriods.length ? `Totals, and events per ${unit}` : "Totals";
  renderPaginated(section, rows.length ? allPeriods : [], PERIODS_PER_PAGE, (pagePeriods) => {
    const periodColumns = pagePeriods.map((period, index) => ({
      heading: createPeriodHeading(period, pagePeriods[index - 1]),
      className: "period",
      render: (row) => createPeriodButton(period, row),
    }));
    const emptyText = `No events. Searched for: ${formatSearchedSounds()}.`;
    renderTable(section.querySelector("table"), [...getTotalColumns(), ...periodColumns], rows, emptyText);
  });
}

function renderListTable(id, columns, items, emptyText, initializeRow) {
  const section = getElement(id);
  renderPaginated(section, items, ROWS_PER_PAGE, (pageItems) => {
    renderTable(section.querySelector("table"), columns, pageItems, emptyText, initializeRow);
  });
}

function renderEventTable() {
  const columns = [
    { heading: "Time", render: (event) => createElement("button", { title: "Play" }, formatUniqueTime(event)) },
    { heading: "Sound", render: (event) => createSoundLabel(event.lane) },
    { heading: "Duration", className: "number", render: (event) => formatDuration(event.duration) },
    { heading: "Score", className: "number", render: (event) => event.score.toFixed(2) },
  ];
  if (hasLevels()) columns.push({ heading: "Level", className: "number desktop-only", render: (event) => formatLevel(event.level) });
  if (tracks.length > 1) columns.push({ heading: "Recording", render: (event) => createNameLabel(event.track) });
  renderListTable("events", columns, getFilteredEvents().filter(isInView), "No events in view.", (row, event) => {
    row.className = event === state.selectedEvent ? "clickable selected" : "clickable";
    row.onclick = () => playEvent(event);
  });
  updateExportButtons();
}

const scheduleEventTable = coalesceCalls((callback) => setTimeout(callback, 100), renderEventTable);

function createTrackSummary(track) {
  const labels = lanes.flatMap((lane) => {
    const count = findEvents(lane, track.position, track.position + track.duration).filter((event) => event.track === track).length;
    return count ? [createSoundLabel(lane, `${lane.name} ${count}`), " "] : [];
  });
  return createElement("div", {}, ...labels, track.error ? createElement("p", { className: "error" }, track.error) : "");
}

function renderTrackTable() {
  const query = getElement("search").value.toLowerCase();
  const formatStart = (track) => (track.hasClock ? formatUniqueTime({ track, time: track.startTime }, 1) : "Unknown");
  const columns = [
    { heading: "Name", render: (track) => createElement("button", { title: "Show" }, createNameLabel(track)) },
    ...(hasClock ? [{ heading: "Start", className: "desktop-only", render: formatStart }] : []),
    { heading: "Duration", className: "number desktop-only", render: (track) => (track.duration ? formatDuration(track.duration) : "") },
    { heading: "Events", className: "track-summary", render: createTrackSummary },
  ];
  const matches = tracks.filter((track) => `${track.name}\n${track.error ? "damaged" : ""}`.toLowerCase().includes(query));
  renderListTable("recordings", columns, matches, "No recording matches this name.", (row, track) => {
    row.className = "clickable";
    row.onclick = () => revealInterval({ position: track.position, endPosition: track.position + track.duration });
  });
}
