// Times and their text. A "clock time" is the server's local time in milliseconds, counted as if it were UTC, so the
// page shows the server's clock in any time zone. The API reads a time without an offset in that zone too.

import { status } from "./api.js";

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

/** Parses an ISO 8601 time or date, without its UTC offset. */
export const parseClockTime = (text) => Date.parse(text.length > 10 ? text.replace(/(Z|[+-]\d\d:\d\d)?$/, "Z") : text);
export const getCurrentTime = () => parseClockTime(status.time);
export const floorTime = (time, intervalMs) => Math.floor(time / intervalMs) * intervalMs;
export const formatIsoTime = (time) => new Date(time).toISOString().slice(0, 19);
export const formatIsoRange = ({ start, end }) => ({ start: formatIsoTime(start), end: formatIsoTime(end) });
export const formatIsoDate = (time) => formatIsoTime(time).slice(0, 10);
export const formatMinute = (time) => formatIsoTime(time).slice(11, 16);

function createDateFormatter(options) {
  const formatter = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options });
  return (time) => formatter.format(time).replace(",", "");
}
export const formatShortDate = createDateFormatter({ weekday: "short", day: "numeric", month: "short" });
export const formatLongDate = createDateFormatter({ weekday: "long", day: "numeric", month: "long", year: "numeric" });
export const formatMonth = createDateFormatter({ month: "long", year: "numeric" });
export const formatDateTime = (isoTime) => `${formatShortDate(parseClockTime(isoTime))} ${isoTime.slice(11, 16)}`;

/** The interval of the night that starts on `day`. `hours` is as "22:00-07:00". */
export function getNightInterval(day, hours) {
  const [start, end] = hours.split("-").map((text) => day + parseClockTime(`1970-01-01T${text}`));
  return { start, end: end > start ? end : end + DAY_MS };
}

export const getDurationSeconds = ({ start, end }) => (Date.parse(end) - Date.parse(start)) / 1000;

export function formatDuration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)}\xa0s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes}\xa0min` : `${Math.floor(minutes / 60)}\xa0h\xa0${minutes % 60}\xa0min`;
}

export const formatNumber = (number) => number.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatLevel = (dbfs) => (dbfs === null ? "" : `${String(Math.round(dbfs)).replace("-", "−")}\xa0dBFS`);
export const formatLabel = (label) => label.replaceAll("_", " ");
export const joinDetails = (...details) => details.filter(Boolean).join(" · ");
