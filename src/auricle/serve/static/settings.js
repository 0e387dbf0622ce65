// The Settings view: sources, clips and thresholds.

import { buildQuery, fetchJson, status, subscribe, updateStatus } from "./api.js";
import { confirmAction, createElement, getElement, renderChildren, renderOptions, setEnabled, showToast, toggleField } from "./dom.js";
import { formatCount, formatLabel, formatNumber, joinDetails } from "./format.js";
import { createLabel, createSourceState, getLabelStyle, listLabelOptions } from "./labels.js";

const PREVIEW_DELAY_MS = 60;
const SOURCE_KINDS = { microphone: "Microphone", stream: "Stream", directory: "Directory" };
const [view, sourceForm, thresholdForm] = ["settings-view", "add-source", "threshold-form"].map(getElement);
const sourceFields = sourceForm.elements;
const thresholdFields = thresholdForm.elements;
let previewTimer;

const getSelectedClass = () => status.classes.find(({ label }) => label === thresholdFields.label.value);

export async function loadSettings() {
  renderView();
  if (thresholdFields.display.value) return loadPreview();
  selectClass();
  const names = new Set((await fetchJson("microphones")).map(({ name }) => name));
  renderOptions(sourceFields.microphone, [["", "Default microphone"], ...[...names].map((name) => [name, name])]);
}

function renderView() {
  if (view.hidden) return;
  renderChildren(getElement("sources"), status.sources.map(createSourceRow));
  getElement("clips").checked = status.clips_enabled;
  renderOptions(thresholdFields.label, listLabelOptions());
  const changedClasses = status.classes.filter(({ threshold, default_threshold }) => threshold !== default_threshold);
  renderChildren(getElement("changed-thresholds"), changedClasses.map(({ label, threshold }) =>
    createElement("button", { "data-key": label, onclick: () => selectClass(label) }, createLabel(label), createElement("small", {}, threshold.toFixed(2)))));
}

function createSourceRow(source) {
  const { name, kind, location, state, reason, is_removable } = source;
  return createElement("li", { "data-key": name },
    createElement("div", {},
      createElement("strong", {}, name), createSourceState(source),
      createElement("small", {}, joinDetails(SOURCE_KINDS[kind], location, !is_removable && "set in the configuration")),
      state === "offline" && createElement("p", { class: "reason" }, reason)),
    is_removable && createElement("button", { "aria-label": `Remove ${name}`, onclick: () => removeSource(name) }, "Remove"));
}

async function removeSource(name) {
  if (!(await confirmAction(`Remove the source “${name}”? Its stored events are kept.`, "Remove"))) return;
  await updateStatus("DELETE", `sources?${buildQuery({ name })}`);
  sourceFields.room.focus();
}

function showSourceField() {
  for (const kind of Object.keys(SOURCE_KINDS)) toggleField(sourceFields[kind], kind === sourceFields.kind.value);
}

function selectClass(label = thresholdFields.label.value) {
  thresholdFields.label.value = label;
  thresholdFields.threshold.value = getSelectedClass().threshold;
  showThreshold();
}

function showThreshold() {
  const { threshold, default_threshold } = getSelectedClass();
  const value = thresholdFields.threshold.valueAsNumber;
  thresholdFields.display.value = value.toFixed(2);
  thresholdFields.restore.textContent = `Reset to ${default_threshold.toFixed(2)}`;
  setEnabled(thresholdFields.restore, threshold !== default_threshold);
  setEnabled(thresholdFields.save, Math.abs(value - threshold) > 0.005);
  clearTimeout(previewTimer);
  previewTimer = setTimeout(loadPreview, PREVIEW_DELAY_MS);
}

async function loadPreview() {
  const { label, threshold: savedThreshold } = getSelectedClass();
  const threshold = thresholdFields.threshold.value;
  const counts = await fetchJson("threshold-preview", { label, threshold });
  if (label !== thresholdFields.label.value || threshold !== thresholdFields.threshold.value) return;
  const { total_count, kept_count, wrong_count, kept_wrong_count } = counts;
  const summary = total_count ? `Keeps ${formatNumber(kept_count)} of ${formatCount(total_count, "stored event")}` : "No stored events of this sound";
  renderChildren(getElement("preview"),
    createElement("strong", {}, summary),
    createElement("div", { class: "proportion", style: `${getLabelStyle(label)}; --width: ${(100 * kept_count) / total_count || 0}%` }),
    createElement("small", {},
      wrong_count > 0 && `Drops ${formatNumber(wrong_count - kept_wrong_count)} of the ${formatNumber(wrong_count)} marked wrong. `,
      threshold < savedThreshold - 0.005 && "A lower threshold also detects sounds that were never stored."));
}

async function saveThreshold(threshold) {
  const label = thresholdFields.label.value;
  await updateStatus("PUT", "threshold", { label, threshold });
  selectClass(label);
  showToast(`The threshold of ${formatLabel(label)} is ${thresholdFields.display.value}.`);
}

subscribe("status", renderView);
showSourceField();
sourceFields.kind.onchange = showSourceField;
sourceForm.onsubmit = async (event) => {
  event.preventDefault();
  const name = sourceFields.room.value.trim();
  await updateStatus("POST", "sources", { name, source: sourceFields[sourceFields.kind.value].value.trim() });
  sourceForm.reset();
  showSourceField();
  showToast(`Added ${name}.`);
};
getElement("clips").onchange = ({ target }) => updateStatus("PUT", "clips", { enabled: target.checked });
thresholdFields.label.onchange = () => selectClass();
thresholdFields.threshold.oninput = showThreshold;
thresholdFields.restore.onclick = () => saveThreshold(null);
thresholdForm.onsubmit = (event) => {
  event.preventDefault();
  return saveThreshold(thresholdFields.threshold.valueAsNumber);
};
