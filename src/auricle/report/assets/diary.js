// Totals for each night and day, and the noise diary that replaces the page when it is printed.

function renderNightTable() {
  const rows = groupPeriods([...periods.values()].filter((period) => period.track.hasClock)).flatMap(listTotalRows);
  let previousScope = null; // The title is repeated where a group continues on a new page.
  const createTitle = ({ scope, isFirst }) => {
    if (!isFirst && scope === previousScope) return "";
    previousScope = scope;
    const coverage = createElement("small", {}, `${formatDuration(scope.recordedSeconds)} recorded`);
    return createElement("button", { title: "Show", onclick: () => revealInterval(scope) }, scope.title, coverage);
  };
  renderListTable("nights", [{ heading: "Date", className: "date", render: createTitle }, ...getTotalColumns()], rows, "No audio has a clock time.");
}

function createDiaryTable(caption, columns, rows) {
  const table = renderTable(createElement("table", {}), columns, rows, "");
  table.createCaption().textContent = caption;
  return table;
}

function createDiarySection(group) {
  const heading = createElement("h2", {}, group.title, createElement("small", {}, `${formatDuration(group.recordedSeconds)} recorded`));
  const totalRows = listTotalRows(group);
  const section = createElement("section", {}, heading);
  if (!totalRows[0].lane) return createElement("section", {}, heading, createElement("p", {}, "No events."));
  section.append(createDiaryTable("Totals", getTotalColumns(), totalRows));

  const periodColumns = [
    { heading: "From", render: (row) => (row.isFirst ? formatUniqueTime(row.scope, periodSeconds, false) : "") },
    { heading: "Recorded", render: (row) => (row.isFirst ? formatDuration(row.scope.recordedSeconds) : "") },
    ...getTotalColumns(),
  ];
  const caption = periodSeconds === HOUR ? "By hour" : "By minute";
  if (group.periods.length > 1) section.append(createDiaryTable(caption, periodColumns, group.periods.flatMap(listTotalRows)));

  const episodes = group.periods.flatMap((period) => period.episodes).filter(({ lane }) => (state.laneFilter ?? lane) === lane);
  const episodeColumns = [
    { heading: "Start", render: (episode) => formatUniqueTime(episode, 1, false) },
    { heading: "End", render: ({ track, endTime }) => formatUniqueTime({ track, time: endTime }, 1, false) },
    ...getTotalColumns().filter((column) => column.heading !== "Episodes"),
    { heading: "Notes", className: "notes", render: () => "" },
  ];
  if (episodes.length) section.append(createDiaryTable("Episodes", episodeColumns, episodes));
  return section;
}

function describeMethod() {
  const [nightStart, nightEnd] = ["night-start", "night-end"].map((id) => getElement(id).selectedOptions[0].text);
  return [
    `Sounds were detected automatically (threshold: ${getElement("threshold-value").value}), and detection can be wrong.`,
    `An episode is a series of events of one sound with pauses under ${EPISODE_GAP_SECONDS} s; its duration excludes the pauses.`,
    hasClock ? `A night is ${nightStart} to ${nightEnd}. Times that are not listed were not recorded.` : "",
    hasLevels() ? "Levels in dBFS are relative to the recorder's maximum, and are not calibrated sound pressure levels." : "",
  ].join(" ");
}

function renderDiary() {
  const createParagraph = (text) => createElement("p", {}, text);
  const createFields = (...names) => createElement("p", { className: "fields" }, ...names.map((name) => createElement("span", {}, name)));
  const recordingText = tracks.length > 1 ? formatCount(tracks.length, "recording") : tracks[0].name;
  const diary = getElement("diary");
  diary.replaceChildren(
    createElement("h1", {}, "Noise diary"),
    createParagraph([...(hasClock ? [formatClockRange()] : []), `${formatDuration(data.audioDuration)} of audio in ${recordingText}`].join(" · ")),
    createFields("Name", "Address"),
    createParagraph(`Sounds covered: ${state.laneFilter?.name ?? formatSearchedSounds()}.`),
    createParagraph(describeMethod()),
  );
  for (const track of tracks) if (track.error) diary.append(createParagraph(`Damaged recording ${track.name}: ${track.error}`));
  for (const group of groupPeriods(periods.values())) diary.append(createDiarySection(group));
  diary.append(createFields("Signature", "Date"));
}
