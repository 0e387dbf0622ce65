// Formatting of times and quantities. Clock times are in the recording's time zone, not the browser's.

const MINUTE = 60;
const HOUR = 3600;
const DAY = 24 * HOUR;
const hasClock = tracks[0].hasClock; // Tracks with a start time come first.
const dateFormat = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", weekday: "short", day: "numeric", month: "short" });

const padTwoDigits = (value) => String(Math.floor(value)).padStart(2, "0");
const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatLevel = (level) => (level === null ? "" : `${level.toFixed(1).replace("-", "−")} dBFS`);
const getTrackTime = (track, position) => (track.startTime ?? 0) + position - track.position;

function getUtcOffset(time) {
  return data.utcOffsets[Math.max(findFirstIndex(data.utcOffsets, (entry) => entry.time > time) - 1, 0)].offset;
}

/** Rounds `time` down to a multiple of `step` on the clock of `track`. */
function floorTime(track, time, step) {
  const offset = track.hasClock ? getUtcOffset(time) : 0;
  return Math.floor((time + offset) / step) * step - offset;
}

/** A Date whose UTC fields are the local clock time at `time`. */
const toLocalDate = (time) => new Date(Math.round((time + getUtcOffset(time)) * 1000));
const formatDate = (time) => dateFormat.format(toLocalDate(time));
const formatFullDate = (date) => `${dateFormat.format(date)} ${date.getUTCFullYear()}`;
const formatIsoTime = (time) => toLocalDate(time).toISOString().replace("Z", formatUtcOffset(time));

function formatUtcOffset(time) {
  const offset = getUtcOffset(time);
  return `${offset < 0 ? "-" : "+"}${padTwoDigits(Math.abs(offset) / HOUR)}:${padTwoDigits((Math.abs(offset) / MINUTE) % 60)}`;
}

/** Whether the clock time at `time` occurs twice, because daylight saving ends. */
function isAmbiguousTime(time) {
  return data.utcOffsets.slice(1).some((entry, index) => {
    const shift = data.utcOffsets[index].offset - entry.offset;
    return time >= entry.time - shift && time < entry.time + shift;
  });
}

/** Formats `time` to a precision of `step` seconds. Digits are truncated, so that they match the export and the totals. */
function formatTime(track, time, step) {
  if (track.hasClock) return toLocalDate(time).toISOString().slice(11, step < 1 ? 21 : step < MINUTE ? 19 : 16);
  const tenths = Math.floor(Math.round(time * 1000) / 100);
  const seconds = Math.floor(tenths / 10);
  const minutes = seconds < HOUR ? Math.floor(seconds / MINUTE) : `${Math.floor(seconds / HOUR)}:${padTwoDigits((seconds / MINUTE) % 60)}`;
  return `${minutes}:${padTwoDigits(seconds % 60)}${step < 1 ? `.${tenths % 10}` : ""}`;
}

/** `formatTime`, with the date and the UTC offset where they are needed to identify the time. */
function formatUniqueTime({ track, time }, step = 0.1, includeDate = data.duration > DAY) {
  const text = formatTime(track, time, step);
  if (!track.hasClock) return text;
  return `${includeDate ? `${formatDate(time)} ` : ""}${text}${isAmbiguousTime(time) ? ` UTC${formatUtcOffset(time)}` : ""}`;
}

function formatClockRange() {
  const clockTracks = tracks.filter((track) => track.hasClock);
  const endTime = clockTracks.reduce((time, track) => Math.max(time, track.startTime + track.duration), -Infinity);
  const [start, end] = [tracks[0].startTime, endTime].map((time) => [formatFullDate(toLocalDate(time)), formatTime(tracks[0], time, MINUTE)]);
  if (start.join() === end.join()) return start.join(", ");
  return `${start.join(", ")} to ${start[0] === end[0] ? end[1] : end.join(", ")}`;
}

function formatDuration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 0.095 ? 2 : 1)} s`;
  const [majorUnit, minorUnit, amount] = seconds < HOUR - 0.5 ? ["min", "s", seconds] : ["h", "min", seconds / MINUTE];
  const rounded = Math.round(amount);
  return `${Math.floor(rounded / 60)} ${majorUnit}${rounded % 60 ? ` ${rounded % 60} ${minorUnit}` : ""}`;
}
