// Panning, zooming and hovering, by mouse and by touch.

const MIN_VIEW_SECONDS = 1;
const DRAG_THRESHOLD_PIXELS = 4;
const HIT_MARGIN_PIXELS = 6;
const tooltip = getElement("tooltip");
const pointers = new Map(); // From the id of each pressed pointer to its x, and the position at which it was pressed.
let pointerDownX = null; // Null once a press has become a drag.
let overviewAnchorX = null;

function setView(start, end) {
  const duration = Math.min(Math.max(end - start, MIN_VIEW_SECONDS), data.duration);
  state.viewStart = clamp((start + end - duration) / 2, 0, data.duration - duration);
  state.viewEnd = state.viewStart + duration;
  scheduleDraw();
  scheduleEventTable();
}

/** Zooms in by `factor`, keeping the position `anchor` at the same x. */
function zoomAround(anchor, factor) {
  const duration = state.viewEnd - state.viewStart;
  const scale = Math.max(duration / factor, MIN_VIEW_SECONDS) / duration;
  setView(anchor - (anchor - state.viewStart) * scale, anchor + (state.viewEnd - anchor) * scale);
}

/** Zooms in by `factor`, centered on the selected event if that is in view. */
function zoomCentered(factor) {
  const event = state.selectedEvent;
  const center = event && isInView(event) ? (event.position + event.endPosition) / 2 : (state.viewStart + state.viewEnd) / 2;
  const radius = (state.viewEnd - state.viewStart) / factor / 2;
  setView(center - radius, center + radius);
}

const panView = (seconds) => setView(state.viewStart + seconds, state.viewEnd + seconds);

function findEventAtPointer({ offsetX, offsetY }) {
  const lane = state.visibleLanes[Math.floor((offsetY - getRowTop(0)) / layout.laneHeight)];
  const candidates = lane ? findEvents(lane, xToPosition(offsetX - HIT_MARGIN_PIXELS), xToPosition(offsetX + HIT_MARGIN_PIXELS)) : [];
  const getDistance = (event) => Math.max(event.position - xToPosition(offsetX), xToPosition(offsetX) - event.endPosition);
  return candidates.sort((a, b) => getDistance(a) - getDistance(b))[0];
}

function describeEvent(event) {
  const details = [formatUniqueTime(event), formatDuration(event.duration), `score ${event.score.toFixed(2)}`, formatLevel(event.level)];
  return [event.lane.name, details.filter(Boolean).join(" · "), ...(tracks.length > 1 ? [event.track.name] : [])];
}

function updateTooltip(pointer) {
  const event = findEventAtPointer(pointer);
  tooltip.hidden = !event;
  chart.classList.toggle("over-event", Boolean(event));
  if (!event) return;
  tooltip.textContent = describeEvent(event).join("\n");
  tooltip.style.left = `${chart.offsetLeft + clamp(pointer.offsetX - tooltip.offsetWidth / 2, 0, layout.width - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${getRowTop(state.visibleLanes.indexOf(event.lane)) - tooltip.offsetHeight}px`;
}

/** Keeps each pressed pointer over its initial position: one pointer pans the view, and two also zoom it. */
function applyDrag() {
  const [first, second] = pointers.values();
  const pinchScale = second && (second.position - first.position) / (second.x - first.x);
  const secondsPerPixel = pinchScale > 0 && pinchScale < Infinity ? pinchScale : getSecondsPerPixel();
  setView(first.position - first.x * secondsPerPixel, first.position + (layout.width - first.x) * secondsPerPixel);
}

chart.addEventListener("pointerdown", (pointer) => {
  if (pointer.button) return;
  chart.setPointerCapture(pointer.pointerId);
  pointers.set(pointer.pointerId, { x: pointer.offsetX, position: xToPosition(pointer.offsetX) });
  pointerDownX = pointers.size === 1 ? pointer.offsetX : null;
});
chart.addEventListener("pointermove", (pointer) => {
  if (!pointers.has(pointer.pointerId)) return updateTooltip(pointer);
  pointers.get(pointer.pointerId).x = pointer.offsetX;
  if (pointerDownX !== null && Math.abs(pointer.offsetX - pointerDownX) < DRAG_THRESHOLD_PIXELS) return;
  pointerDownX = null;
  tooltip.hidden = true;
  applyDrag();
});
chart.addEventListener("lostpointercapture", (pointer) => pointers.delete(pointer.pointerId));
chart.addEventListener("pointerleave", () => (tooltip.hidden = true));
chart.addEventListener("click", (pointer) => {
  if (pointerDownX === null) return;
  const event = findEventAtPointer(pointer);
  if (event) playEvent(event);
  else if (pointer.offsetY < getRowTop(0)) playFromPosition(xToPosition(pointer.offsetX));
});
chart.addEventListener("dblclick", (pointer) => zoomAround(xToPosition(pointer.offsetX), 4));
chart.addEventListener("wheel", (wheel) => {
  const deltaX = wheel.shiftKey ? wheel.deltaX + wheel.deltaY : wheel.deltaX;
  if (wheel.ctrlKey || wheel.metaKey) zoomAround(xToPosition(wheel.offsetX), Math.exp(-clamp(wheel.deltaY, -40, 40) / 100));
  else if (wheel.shiftKey || Math.abs(deltaX) > Math.abs(wheel.deltaY)) panView(deltaX * getSecondsPerPixel());
  else return; // Vertical scrolling moves the page.
  wheel.preventDefault();
}, { passive: false });

const overviewXToPosition = (x) => clamp(x / layout.width, 0, 1) * data.duration;

overview.addEventListener("pointerdown", (pointer) => {
  overview.setPointerCapture(pointer.pointerId);
  overviewAnchorX = pointer.offsetX;
  panView(overviewXToPosition(pointer.offsetX) - (state.viewStart + state.viewEnd) / 2);
});
overview.addEventListener("pointermove", (pointer) => {
  if (!overview.hasPointerCapture(pointer.pointerId) || Math.abs(pointer.offsetX - overviewAnchorX) < DRAG_THRESHOLD_PIXELS) return;
  setView(...[overviewAnchorX, pointer.offsetX].sort((a, b) => a - b).map(overviewXToPosition));
});
