// The data that page.py serialized, and the events that a threshold selects from it. All values are in seconds:
// a `position` is on the chart's axis, an `audioPosition` is on that axis without its gaps, `onset` and `offset`
// are within a recording, and a `time` is Unix time, or the time within the recording if its start is unknown.

const data = JSON.parse(getElement("data").textContent);
const { lanes, tracks } = data;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const sumValues = (items, getValue) => items.reduce((sum, item) => sum + getValue(item), 0);

lanes.forEach((lane, index) => Object.assign(lane, { index, name: lane.label.replaceAll("_", " "), events: [] }));
tracks.forEach((track, index) => Object.assign(track, { index, hasClock: track.startTime !== null }));

const state = {
  viewStart: 0,
  viewEnd: data.duration,
  events: [], // Sorted by position. Each lane also has its own.
  visibleLanes: [],
  laneFilter: null, // Restricts the tables, the export, the printed diary and the next and previous buttons.
  selectedEvent: null,
};

/** The index of the first item that satisfies `predicate`, which must hold for all later items too. */
function findFirstIndex(items, predicate) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (predicate(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

const findTrack = (position) => tracks[Math.max(findFirstIndex(tracks, (track) => track.position > position) - 1, 0)];
const findTracks = (start, end) => tracks.slice(findTrack(start).index, findTrack(end).index + 1);
const isInView = (event) => event.endPosition > state.viewStart && event.position < state.viewEnd;
const getFilteredEvents = () => state.laneFilter?.events ?? state.events;

/** The events of `lane` that overlap the positions from `start` to `end`. */
function findEvents(lane, start, end) {
  const startIndex = findFirstIndex(lane.events, (event) => event.endPosition > start);
  return lane.events.slice(startIndex, findFirstIndex(lane.events, (event) => event.position >= end));
}

function decodeBase64(base64, type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Blob([bytes], { type });
}

/** Sets `scorePercents` on each track: one array for each lane. */
async function decompressScores() {
  const stream = decodeBase64(data.scorePercents).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let offset = 0;
  for (const track of tracks) track.scorePercents = lanes.map(() => bytes.subarray(offset, (offset += track.frameCount)));
}

function createEvent(track, lane, onset, offset, score, level = null) {
  const time = (track.startTime ?? 0) + onset;
  const [position, endPosition] = [track.position + onset, track.position + offset];
  return { track, lane, onset, offset, score, level, time, position, endPosition, duration: offset - onset };
}

function getDetectedEvents() {
  return tracks.flatMap((track) => track.events.map(([laneIndex, ...values]) => createEvent(track, lanes[laneIndex], ...values)));
}

/** Each run of frames above `thresholdPercent` is an event, as in `auricle detect --threshold`. */
function decodeEvents(thresholdPercent) {
  const events = [];
  for (const track of tracks) {
    const toSeconds = (frame) => Number(Math.min(frame * track.frameSeconds, track.duration).toFixed(3));
    for (const lane of lanes) {
      const percents = track.scorePercents[lane.index];
      for (let frame = 0; frame < percents.length; frame++) {
        if (percents[frame] <= thresholdPercent) continue;
        const onset = toSeconds(frame);
        let peak = 0;
        for (; frame < percents.length && percents[frame] > thresholdPercent; frame++) peak = Math.max(peak, percents[frame]);
        events.push(createEvent(track, lane, onset, toSeconds(frame), peak / 100));
      }
    }
  }
  return events;
}
