// Draws the visible interval, and below it an overview of the whole timeline.

const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR];
const MIN_TICK_PIXELS = 76;
const POOLED_FRAMES = 16; // Wide views read the maxima of this many score frames.
const chart = getElement("chart");
const overview = getElement("overview");
let layout; // The sizes and colors that page.css sets, and the chart's width.

const getSecondsPerPixel = () => (state.viewEnd - state.viewStart) / layout.width;
const positionToX = (position) => (position - state.viewStart) / getSecondsPerPixel();
const xToPosition = (x) => state.viewStart + x * getSecondsPerPixel();
const getRowTop = (rowIndex) => layout.axisHeight + layout.spectrogramHeight + rowIndex * layout.laneHeight;
const getVisibleTracks = () => findTracks(state.viewStart, state.viewEnd);

function readLayout() {
  const style = getComputedStyle(chart);
  layout = { width: chart.clientWidth, font: `11px ${style.fontFamily}` };
  for (const name of ["axis", "spectrogram", "lane", "bar"]) layout[`${name}Height`] = parseFloat(style.getPropertyValue(`--${name}-height`));
  for (const name of ["text", "muted", "border", "accent"]) layout[`${name}Color`] = style.getPropertyValue(`--${name}-color`);
}

function resetCanvas(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(context, { font: layout.font, textBaseline: "middle", imageSmoothingQuality: "high" });
}

function drawChart() {
  const context = resetCanvas(chart);
  drawGaps(context);
  drawTimeAxis(context);
  drawSpectrogram(context);
  state.visibleLanes.forEach((lane, rowIndex) => drawLane(context, lane, getRowTop(rowIndex + 1) - 1));
  drawTrackBoundaries(context);
  drawOverview(resetCanvas(overview));
}

function drawGaps(context) {
  for (const track of getVisibleTracks()) {
    const left = Math.max(positionToX(track.position + track.duration), 0);
    const width = Math.min(positionToX(tracks[track.index + 1]?.position ?? 0), layout.width) - left;
    if (width < 0.01) continue;
    context.fillStyle = `${layout.borderColor}90`;
    context.fillRect(left, layout.axisHeight, width, chart.clientHeight);
    context.fillStyle = layout.mutedColor;
    if (width > 90) context.fillText("Not recorded", left + width / 2 - 34, layout.axisHeight + layout.spectrogramHeight / 2);
  }
}

/** Yields [position, label] at multiples of `step`: of the clock time if known, else of the time in the recording. */
function* iterateTicks(step) {
  for (const track of getVisibleTracks()) {
    const start = getTrackTime(track, Math.max(track.position, state.viewStart));
    const end = getTrackTime(track, Math.min(tracks[track.index + 1]?.position ?? Infinity, state.viewEnd));
    for (let time = floorTime(track, start, step); time < end; time = floorTime(track, time + 1.5 * step, step)) {
      if (time < start - 1e-3) continue;
      let label = formatTime(track, time, step);
      if (track.hasClock && label === "00:00") label = formatDate(time);
      if (!track.hasClock && time === 0 && tracks.length > 1 && track.duration < step) label = track.name.replace(/^.+(.{10})$/u, "…$1");
      yield [track.position + time - (track.startTime ?? 0), label];
    }
  }
}

function drawTimeAxis(context) {
  const minStep = getSecondsPerPixel() * MIN_TICK_PIXELS;
  const step = TICK_SECONDS.find((step) => step >= minStep) ?? (minStep <= DAY / 2 ? DAY / 2 : Math.ceil(minStep / DAY) * DAY);
  let previousX = -Infinity;
  for (const [position, label] of iterateTicks(step)) {
    const x = Math.round(positionToX(position));
    if (x - previousX < 0.9 * MIN_TICK_PIXELS) continue;
    previousX = x;
    context.fillStyle = layout.borderColor;
    context.fillRect(x, 8, 1, chart.clientHeight);
    context.fillStyle = layout.mutedColor;
    if (x + 5 + context.measureText(label).width < layout.width) context.fillText(label, x + 5, layout.axisHeight - 11);
  }
}

/** A tile's image, which is decoded on first use. */
function getTileImage(zoomLevel, index) {
  zoomLevel.images ??= [];
  zoomLevel.images[index] ??= Object.assign(new Image(), { src: `data:image/jpeg;base64,${zoomLevel.tiles[index]}`, onload: scheduleDraw });
  return zoomLevel.images[index];
}

/** The visible audio as intervals of audio positions, in which tracks without a gap between them are merged. */
function getVisibleAudioIntervals() {
  const intervals = [];
  for (const track of getVisibleTracks()) {
    const shift = track.position - track.audioPosition;
    const start = Math.max(track.position, state.viewStart) - shift;
    const end = Math.min(track.position + track.duration, state.viewEnd) - shift;
    if (Math.abs(intervals.at(-1)?.shift - shift) < getSecondsPerPixel() / 2) intervals.at(-1).end = end;
    else if (start < end) intervals.push({ start, end, shift });
  }
  return intervals;
}

function drawSpectrogram(context) {
  const zoomLevel = data.zoomLevels.findLast((level) => level.columnSeconds <= 1.5 * getSecondsPerPixel()) ?? data.zoomLevels[0];
  const { columnSeconds, tileColumns, tiles } = zoomLevel;
  const tileSeconds = tileColumns * columnSeconds;
  for (const { start, end, shift } of getVisibleAudioIntervals()) {
    for (let index = Math.max(Math.floor(start / tileSeconds), 0); index < Math.min(end / tileSeconds, tiles.length); index++) {
      const image = getTileImage(zoomLevel, index);
      const [low, high] = [start, end].map((seconds) => clamp(seconds - index * tileSeconds, 0, tileSeconds));
      const left = Math.floor(positionToX(shift + index * tileSeconds + low));
      const width = Math.ceil(positionToX(shift + index * tileSeconds + high)) - left;
      const source = [low / columnSeconds, 0, (high - low) / columnSeconds, image.naturalHeight];
      if (image.naturalWidth) context.drawImage(image, ...source, left, layout.axisHeight, width, layout.spectrogramHeight);
    }
  }
  for (const [text, height] of Object.entries(data.frequencyTicks)) {
    drawBadge(context, text, 4, layout.axisHeight + (1 - height) * layout.spectrogramHeight);
  }
}

function drawBadge(context, text, x, y) {
  context.fillStyle = "#090b1a99";
  context.beginPath();
  context.roundRect(x, y - 8, context.measureText(text).width + 10, 16, 4);
  context.fill();
  context.fillStyle = "#ffffffe0";
  context.fillText(text, x + 5, y + 0.5);
}

function getPooledScores(track, lane) {
  track.pooledScores ??= [];
  if (!track.pooledScores[lane.index]) {
    const percents = track.scorePercents[lane.index];
    const pooled = (track.pooledScores[lane.index] = new Uint8Array(Math.ceil(percents.length / POOLED_FRAMES)));
    for (let frame = 0; frame < percents.length; frame++) {
      const index = Math.floor(frame / POOLED_FRAMES);
      if (percents[frame] > pooled[index]) pooled[index] = percents[frame];
    }
  }
  return track.pooledScores[lane.index];
}

/** The maximum score percent of `lane` in each pixel column. */
function computeVisiblePeaks(lane) {
  const peaks = new Uint8Array(layout.width);
  for (const track of getVisibleTracks()) {
    const isPooled = getSecondsPerPixel() >= POOLED_FRAMES * track.frameSeconds;
    const percents = isPooled ? getPooledScores(track, lane) : track.scorePercents[lane.index];
    const frameWidth = ((isPooled ? POOLED_FRAMES : 1) * track.frameSeconds) / getSecondsPerPixel();
    const trackX = positionToX(track.position);
    const endFrame = Math.min(percents.length, (layout.width - trackX) / frameWidth);
    for (let frame = Math.max(Math.floor(-trackX / frameWidth), 0); frame < endFrame; frame++) {
      if (!percents[frame]) continue;
      const left = trackX + frame * frameWidth;
      for (let x = Math.max(Math.floor(left), 0); x < Math.min(left + frameWidth, layout.width); x++) {
        peaks[x] = Math.max(peaks[x], percents[frame]);
      }
    }
  }
  return peaks;
}

/** Yields [x, width] for each event, except those that the previous bar covers. */
function* iterateBars(events, toX) {
  let previousRight = -Infinity;
  for (const event of events) {
    const left = Math.max(toX(event.position), -10);
    const right = Math.max(Math.min(toX(event.endPosition), layout.width + 10), left + 1.5);
    if (right < previousRight + 0.5) continue;
    yield [left, right - left];
    previousRight = right;
  }
}

function drawLane(context, lane, baseline) {
  const { barHeight } = layout;
  context.fillStyle = layout.borderColor;
  context.fillRect(0, baseline, layout.width, 1);
  context.fillStyle = `${lane.color}30`;
  computeVisiblePeaks(lane).forEach((percent, x) => percent && context.fillRect(x, baseline, 1, (-percent / 100) * barHeight));
  context.fillStyle = lane.color;
  context.beginPath();
  for (const [x, width] of iterateBars(findEvents(lane, state.viewStart, state.viewEnd), positionToX)) {
    if (width < 6) context.fillRect(x, baseline - barHeight, width, barHeight);
    else context.roundRect(x, baseline - barHeight, width, barHeight, [3, 3, 0, 0]);
  }
  context.fill();
  if (state.selectedEvent?.lane !== lane || !isInView(state.selectedEvent)) return;
  const [[x, width]] = iterateBars([state.selectedEvent], positionToX);
  Object.assign(context, { strokeStyle: layout.textColor, lineWidth: 1.5 });
  context.beginPath();
  context.roundRect(x - 2, baseline - barHeight - 2, width + 4, barHeight + 2.5, 4);
  context.stroke();
}

/** Draws a line at the start of each track, and its name if that fits. */
function drawTrackBoundaries(context) {
  const visibleTracks = getVisibleTracks();
  if (tracks.length === 1 || visibleTracks.length > layout.width / 16) return;
  for (const track of visibleTracks) {
    const left = Math.max(positionToX(track.position), 0);
    context.fillStyle = "#9e9dab99";
    if (left > 0) context.fillRect(Math.round(left), layout.axisHeight, 1, chart.clientHeight);
    const width = Math.min(positionToX(track.position + track.duration), layout.width) - left;
    if (width > context.measureText(track.name).width + 18) drawBadge(context, track.name, left + 4, layout.axisHeight + 12);
  }
}

function drawOverview(context) {
  const toX = (position) => (position / data.duration) * layout.width;
  const height = overview.clientHeight;
  const rowHeight = (height - 6) / state.visibleLanes.length;
  state.visibleLanes.forEach((lane, rowIndex) => {
    context.fillStyle = lane.color;
    for (const [x, width] of iterateBars(lane.events, toX)) context.fillRect(x, 3 + rowIndex * rowHeight, width, clamp(rowHeight, 1.5, 6));
  });
  context.beginPath();
  context.roundRect(toX(state.viewStart) + 0.75, 0.75, Math.max(toX(state.viewEnd - state.viewStart) - 1.5, 2), height - 1.5, 5);
  Object.assign(context, { fillStyle: `${layout.accentColor}18`, strokeStyle: layout.accentColor, lineWidth: 1.5 });
  context.fill();
  context.stroke();
}

const scheduleDraw = coalesceCalls(requestAnimationFrame, drawChart);
