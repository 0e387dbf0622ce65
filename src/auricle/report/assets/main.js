// Control handlers and initialization.

const CONTEXT_SECONDS = 10; // The next and previous buttons show this much on each side of an event.
const PREVIEW_SECONDS = 10; // A click on the spectrogram plays this much.
const slider = getElement("threshold");

function setEvents(events) {
  state.events = events.sort((a, b) => a.position - b.position || a.lane.index - b.lane.index);
  state.selectedEvent = null;
  for (const lane of lanes) lane.events = [];
  for (const event of events) event.lane.events.push(event);
  computeTotals();
  getElement("summary").textContent = formatSummary();
  renderLanes();
  renderTotalsTable();
  renderNightTable();
  renderEventTable();
  renderTrackTable();
}

function renderLanes() {
  state.visibleLanes = lanes.filter((lane) => lane.events.length || getElement("all-lanes").checked);
  const items = state.visibleLanes.map((lane) => createElement("li", { className: lane.events.length ? "" : "inactive" }, createSoundLabel(lane)));
  getElement("lanes").replaceChildren(...items);
  chart.style.setProperty("--lane-count", items.length);
  scheduleDraw();
}

function formatSummary() {
  const soundCount = lanes.filter((lane) => lane.events.length).length;
  const searchedSounds = lanes.length <= data.maxUnfilteredLanes ? formatSearchedSounds() : formatCount(lanes.length, "sound");
  const errorCount = tracks.filter((track) => track.error).length;
  return [
    formatDuration(data.audioDuration),
    soundCount ? `${formatCount(state.events.length, "event")} of ${formatCount(soundCount, "sound")}` : `no events of ${searchedSounds}`,
    hasClock && formatClockRange(),
    errorCount && formatCount(errorCount, "damaged file"),
  ].filter(Boolean).join(" · ");
}

function formatFooter() {
  const embeddedSeconds = Math.min(sumValues(data.clips, (clip) => clip.duration), data.audioDuration);
  return [
    embeddedSeconds ? `This page contains ${formatDuration(embeddedSeconds)} of the audio, so sharing it shares that sound.` : "",
    tracks.length > 1 && !tracks.at(-1).hasClock ? "Where a recording's start is unknown, times count from its beginning." : "",
    `An episode is a series of events of one sound with pauses under ${EPISODE_GAP_SECONDS} s.`,
    "Detection makes mistakes: listen before you rely on an event.",
  ].join(" ");
}

function resetThreshold() {
  slider.value = Math.round((100 * sumValues(lanes, (lane) => lane.threshold)) / lanes.length);
  const isUniform = lanes.every((lane) => lane.threshold === lanes[0].threshold);
  getElement("threshold-value").value = isUniform ? lanes[0].threshold.toFixed(2) : "by class";
  if (document.activeElement === getElement("reset")) slider.focus(); // A disabled button cannot keep the focus.
  getElement("reset").disabled = true;
  setEvents(getDetectedEvents());
}

function applyThreshold() {
  getElement("threshold-value").value = (slider.valueAsNumber / 100).toFixed(2);
  getElement("reset").disabled = false;
  setEvents(decodeEvents(slider.valueAsNumber));
}

function setLaneFilter(lane) {
  state.laneFilter = lane;
  for (const select of document.querySelectorAll(".sound-filter")) select.value = lane?.index ?? "";
  renderNightTable();
  renderEventTable();
}

function revealInterval({ position, endPosition }) {
  setView(position, endPosition);
  chart.focus({ preventScroll: true });
  chart.scrollIntoView({ block: "nearest" });
}

function playEvent(event) {
  state.selectedEvent = event;
  for (const row of getElement("events").querySelectorAll("tbody tr")) row.classList.toggle("selected", row.item === event);
  showStatus(describeEvent(event).join(" · "));
  playInterval(event.track, event.onset, event.offset);
  scheduleDraw();
}

function playFromPosition(position) {
  const track = findTrack(position);
  const onset = position - track.position;
  if (onset >= track.duration) return showStatus("No audio was recorded at this time.");
  showStatus(`From ${formatUniqueTime({ track, time: getTrackTime(track, position) })}`);
  playInterval(track, onset, onset + PREVIEW_SECONDS);
}

/** Plays the event after (`direction` 1) or before (-1) the selected one, or else the start of the view. */
function playAdjacentEvent(direction) {
  const events = getFilteredEvents();
  const selectedIndex = events.indexOf(state.selectedEvent);
  const firstVisibleIndex = findFirstIndex(events, (event) => event.position >= state.viewStart);
  const isSelectionVisible = selectedIndex >= 0 && isInView(state.selectedEvent);
  const event = events[isSelectionVisible ? selectedIndex + direction : firstVisibleIndex - (direction < 0)];
  if (!event) return showStatus(`There is no ${direction < 0 ? "earlier" : "later"} event.`);
  setView(event.position - CONTEXT_SECONDS, event.endPosition + CONTEXT_SECONDS);
  playEvent(event);
}

function togglePlayback() {
  if (playback) stopPlayback();
  else if (state.selectedEvent) playEvent(state.selectedEvent);
  else playFromPosition(state.viewStart);
}

const commands = [
  { buttonId: "previous", keys: ["p", "P"], run: () => playAdjacentEvent(-1) },
  { buttonId: "play", keys: [" "], run: togglePlayback },
  { buttonId: "next", keys: ["n", "N"], run: () => playAdjacentEvent(1) },
  { buttonId: "zoom-out", keys: ["-"], run: () => zoomCentered(1 / 2) },
  { buttonId: "zoom-all", keys: ["0"], run: () => setView(0, data.duration) },
  { buttonId: "zoom-in", keys: ["+", "="], run: () => zoomCentered(2) },
  { keys: ["ArrowLeft"], run: () => panView((state.viewStart - state.viewEnd) / 4) },
  { keys: ["ArrowRight"], run: () => panView((state.viewEnd - state.viewStart) / 4) },
];

function handleKeyDown(keyEvent) {
  const { key, target } = keyEvent;
  const command = commands.find(({ keys }) => keys.includes(key));
  const isHandledNatively = target.closest("select, #search")
    || (key === " " && target.closest("button, #all-lanes"))
    || (key.startsWith("Arrow") && target.closest("#threshold, .scroll"));
  if (!command || isHandledNatively || keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.altKey) return;
  keyEvent.preventDefault();
  command.run();
}

function handleResize() {
  if (!chart.clientWidth) return; // The chart is hidden while printing.
  readLayout();
  scheduleDraw();
}

function addHourOptions(id, firstHour, lastHour, defaultHour) {
  for (let hour = firstHour; hour <= lastHour; hour++) getElement(id).add(new Option(`${padTwoDigits(hour)}:00`, hour));
  Object.assign(getElement(id), { value: defaultHour, onchange: renderNightTable });
}

await decompressScores();
getElement("footer").textContent = formatFooter();
getElement("recordings").hidden = tracks.length === 1 && !tracks[0].error;
getElement("nights").hidden = !hasClock;
getElement("all-lanes").checked = lanes.length <= data.maxUnfilteredLanes;
getElement("all-lanes").parentElement.hidden = getElement("all-lanes").checked;
getElement("all-lanes").after(` Show all ${lanes.length} sounds`);
slider.min = data.minScorePercent;
addHourOptions("night-start", 18, 24, 22);
addHourOptions("night-end", 4, 10, 7);
for (const select of document.querySelectorAll(".sound-filter")) {
  select.append(...lanes.map((lane) => new Option(lane.name, lane.index)));
  select.onchange = () => setLaneFilter(lanes[select.value] ?? null);
}

for (const { buttonId, run } of commands) if (buttonId) getElement(buttonId).onclick = run;
slider.oninput = coalesceCalls(requestAnimationFrame, applyThreshold);
getElement("reset").onclick = resetThreshold;
getElement("all-lanes").onchange = renderLanes;
getElement("search").oninput = renderTrackTable;
getElement("status").onclick = ({ target }) => target.classList.remove("error");
getElement("print").onclick = () => print();
window.onbeforeprint = renderDiary;
document.onkeydown = handleKeyDown;
matchMedia("(prefers-color-scheme: dark)").onchange = handleResize;
new ResizeObserver(handleResize).observe(chart);

readLayout();
resetThreshold();
