// The CSV export.

/** The apostrophe keeps a spreadsheet from evaluating a name as a formula. */
const quoteCsvText = (text) => `"${(/^(\s*[=+\-@]|[\t\r\n])/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;

function exportEvents(events, fileName) {
  const columns = Object.entries({
    filename: (event) => quoteCsvText(event.track.name),
    onset: (event) => event.onset.toFixed(3),
    offset: (event) => event.offset.toFixed(3),
    event_label: (event) => quoteCsvText(event.lane.label),
    score: (event) => event.score.toFixed(3),
    ...(hasClock && { time: (event) => (event.track.hasClock ? formatIsoTime(event.time) : "") }),
    ...(hasLevels() && { level_dbfs: (event) => event.level?.toFixed(1) ?? "" }),
  });
  const rows = [columns.map(([name]) => name), ...events.map((event) => columns.map(([, format]) => format(event)))];
  const text = rows.map((row) => `${row.join(",")}\r\n`).join("");
  const file = new Blob(["\ufeff", text], { type: "text/csv" }); // Excel needs the byte order mark to read UTF-8.
  createElement("a", { href: URL.createObjectURL(file), download: fileName }).click();
}

/** Each button's label states the events that it exports. */
function updateExportButtons() {
  const events = getFilteredEvents();
  const visibleEvents = events.filter(isInView);
  const noun = state.laneFilter ? `${state.laneFilter.name} event` : "event";
  Object.assign(getElement("export-all"), {
    textContent: `Export ${events.length > 1 ? "all " : ""}${formatCount(events.length, noun)} as CSV`,
    onclick: () => exportEvents(events, "events.csv"),
  });
  Object.assign(getElement("export-view"), {
    textContent: `Export the ${formatNumber(visibleEvents.length)} in view`,
    hidden: visibleEvents.length === events.length || !visibleEvents.length,
    onclick: () => exportEvents(visibleEvents, "events-in-view.csv"),
  });
}
