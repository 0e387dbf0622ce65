// The notice that corrects the model from the verdicts, and undoes the correction.

import { status, updateStatus } from "./api.js";
import { getElement, renderChildren, setEnabled } from "./dom.js";
import { formatCount } from "./format.js";

let wasUsed = false;

function describeModel({ is_learning, is_corrected, new_verdict_count }) {
  if (is_learning) return "Learning…";
  if (new_verdict_count) return `${formatCount(new_verdict_count, "new verdict")}.`;
  return is_corrected ? "The corrected model is in use." : "The original model is in use.";
}

/** Outside Settings, the notice is shown only while it has new verdicts or a result. */
export function renderLearning() {
  const { is_learning, can_undo, new_verdict_count, message } = status.model;
  const hint = new_verdict_count ? "Learning corrects the model, and can be undone." : "Open an event and mark it right or wrong to correct it.";
  const result = message && (new_verdict_count ? `Last result: ${message}` : message);
  getElement("learning").hidden = getElement("settings-view").hidden && !(new_verdict_count || is_learning || wasUsed);
  renderChildren(getElement("learning-state"), describeModel(status.model));
  renderChildren(getElement("learning-message"), is_learning ? "Detection continues meanwhile." : (result ?? hint));
  getElement("undo").hidden = !can_undo;
  setEnabled(getElement("undo"), !is_learning);
  setEnabled(getElement("learn"), new_verdict_count && !is_learning);
}

for (const action of ["learn", "undo"]) {
  getElement(action).onclick = async () => {
    wasUsed = true;
    await updateStatus("POST", `model/${action}`);
    if (getElement(action).hidden) getElement("learn").focus();
  };
}
