// The presentation of sound classes and source states.

import { status } from "./api.js";
import { createElement } from "./dom.js";
import { formatLabel } from "./format.js";

const GOLDEN_ANGLE_DEGREES = 137.5; // Separates the hues of any number of classes.
const STATE_NAMES = { starting: "Starting", online: "Listening", offline: "Offline", inactive: "Outside active hours", finished: "Finished" };

/** The style that sets the color of a class. */
export function getLabelStyle(label) {
  const index = status.classes.findIndex((soundClass) => soundClass.label === label);
  return `--label-color: oklch(${index % 2 ? 0.6 : 0.7} 0.16 ${(index * GOLDEN_ANGLE_DEGREES + 225) % 360})`;
}

/** [label, text] pairs of the model's classes and `extraLabels`, in alphabetical order. */
export function listLabelOptions(...extraLabels) {
  const labels = new Set([...status.classes.map(({ label }) => label), ...extraLabels.filter(Boolean)]);
  return [...labels].sort((first, second) => first.localeCompare(second)).map((label) => [label, formatLabel(label)]);
}

export const createLabel = (label) => createElement("span", { class: "label", style: getLabelStyle(label) }, formatLabel(label));

export function createSourceState({ state, kind }) {
  const text = state === "online" && kind === "directory" ? "Watching" : STATE_NAMES[state];
  return createElement("span", { class: "state", "data-state": state }, text);
}
