// Aggregates events by period (a minute or an hour), and periods by night and day.

const EPISODE_GAP_SECONDS = 60; // Events of one sound that are separated by less form one episode.
const periodSeconds = data.duration < HOUR ? MINUTE : HOUR;

const createTotal = () => ({ episodeCount: 0, eventCount: 0, duration: 0, level: null });

function addToTotal(total, { episodeCount = 0, eventCount = 0, duration, level }) {
  total.episodeCount += episodeCount;
  total.eventCount += eventCount;
  total.duration += duration;
  if (level !== null) total.level = Math.max(total.level ?? level, level);
  return total;
}

function getOrInsert(map, key, createValue) {
  if (!map.has(key)) map.set(key, createValue());
  return map.get(key);
}

/** Splits an interval of `track` at period boundaries. A track without a clock has periods of its own. */
function* splitInterval(track, onset, offset) {
  const origin = track.startTime ?? 0;
  let start = origin + onset;
  do {
    const time = floorTime(track, start, periodSeconds);
    const end = Math.min(time + periodSeconds, origin + offset);
    yield { key: track.hasClock ? time : `${track.index}/${time}`, time, duration: end - start, position: track.position + start - origin };
    start = end;
  } while (start < origin + offset - 1e-4);
}

/** The periods that contain audio, by key, in order. */
const periods = new Map();
for (const track of tracks.filter((track) => track.duration)) {
  for (const { key, time, duration, position } of splitInterval(track, 0, track.duration)) {
    const period = getOrInsert(periods, key, () => ({ track, time, position, recordedSeconds: 0 }));
    period.recordedSeconds = Math.min(period.recordedSeconds + duration, periodSeconds);
    period.endPosition = position + duration;
  }
}

/** Appends `event` to the last episode of its lane, or to a new one. */
function addToEpisode(event) {
  const { lane, track, time, position } = event;
  let episode = lane.episodes.at(-1);
  const hasSameClock = episode && (episode.track === track || (episode.track.hasClock && track.hasClock));
  if (!hasSameClock || time - episode.endTime >= EPISODE_GAP_SECONDS || time < episode.time) {
    lane.episodes.push((episode = { ...createTotal(), lane, track, time, position, endTime: time }));
  }
  episode.endTime = Math.max(episode.endTime, time + event.duration);
  return addToTotal(episode, { ...event, eventCount: 1 });
}

/** Events and episodes count in the period of their onset. Durations are split among the periods that they overlap. */
function computeTotals() {
  for (const lane of lanes) Object.assign(lane, { episodes: [], total: createTotal() });
  for (const period of periods.values()) Object.assign(period, { episodes: [], totals: new Map() });
  for (const event of state.events) {
    const episode = addToEpisode(event);
    let counts = { eventCount: 1, episodeCount: episode.eventCount === 1 ? 1 : 0 };
    addToTotal(event.lane.total, { ...event, ...counts });
    for (const { key, duration } of splitInterval(event.track, event.onset, event.offset)) {
      const period = periods.get(key);
      if (!period) continue; // Rounding can put an offset past the end of the audio.
      addToTotal(getOrInsert(period.totals, event.lane, createTotal), { ...counts, duration, level: event.level });
      if (counts.episodeCount) period.episodes.push(episode);
      counts = {};
    }
  }
}

/** The name of the night or day that contains `period`, or of its recording if that has no clock. */
function getGroupTitle({ track, time }) {
  if (!track.hasClock) return track.name;
  const [nightStart, nightEnd] = ["night-start", "night-end"].map((id) => Number(getElement(id).value));
  const date = new Date(toLocalDate(time) - nightEnd * HOUR * 1000); // Its date is that of the evening, all night.
  return `${date.getUTCHours() >= nightStart - nightEnd ? "Night" : "Day"} of ${formatFullDate(date)}`;
}

/** Groups periods by `getGroupTitle`, and sums their totals. */
function groupPeriods(selectedPeriods) {
  const groups = new Map();
  for (const period of selectedPeriods) {
    const title = getGroupTitle(period);
    const group = getOrInsert(groups, title, () => ({ title, position: period.position, periods: [], totals: new Map() }));
    group.periods.push(period);
    group.endPosition = period.endPosition;
    group.recordedSeconds = (group.recordedSeconds ?? 0) + period.recordedSeconds;
    for (const [lane, total] of period.totals) addToTotal(getOrInsert(group.totals, lane, createTotal), total);
  }
  return [...groups.values()];
}

/** One row for each lane with events in `scope` (a period or a group) that passes the filter, or one empty row. */
function listTotalRows(scope) {
  const detectedLanes = lanes.filter((lane) => scope.totals.has(lane) && (state.laneFilter ?? lane) === lane);
  const rows = detectedLanes.map((lane, index) => ({ scope, lane, isFirst: index === 0, ...scope.totals.get(lane) }));
  return rows.length ? rows : [{ scope, lane: null, isFirst: true, ...createTotal() }];
}
