// Routing by the URL's fragment, the connection indicator and error reporting.

import { RequestError, pollStatus, status, subscribe } from "./api.js";
import { getElement, renderChildren, showToast } from "./dom.js";
import { formatLongDate, getCurrentTime } from "./format.js";
import { loadHistory } from "./history.js";
import { renderLearning } from "./learning.js";
import { closePlayer } from "./player.js";
import { loadSettings } from "./settings.js";
import { loadToday } from "./today.js";

const VIEWS = new Map([
  ["today", { title: "Today", load: loadToday }],
  ["history", { title: "History", load: loadHistory }],
  ["settings", { title: "Settings", load: loadSettings }],
]);
let viewName = null;

function showView() {
  if (!status) return;
  const [fragment, query] = location.hash.slice(1).split("?");
  const previousName = viewName;
  viewName = VIEWS.has(fragment) ? fragment : "today";
  for (const name of VIEWS.keys()) getElement(`${name}-view`).hidden = name !== viewName;
  for (const link of getElement("navigation").children) link.setAttribute("aria-current", link.hash === `#${viewName}` && "page");
  const { title, load } = VIEWS.get(viewName);
  renderChildren(getElement("title"), title);
  document.title = `${title} · auricle`;
  if (previousName && previousName !== viewName) {
    closePlayer();
    scrollTo(0, 0);
    getElement("title").focus({ preventScroll: true });
  }
  renderStatus();
  return load(Object.fromEntries(new URLSearchParams(query)));
}

function renderStatus() {
  renderChildren(getElement("subtitle"), viewName === "today" && formatLongDate(getCurrentTime()));
  renderChildren(getElement("clips-problem"), status.clips_problem);
  renderLearning();
}

subscribe("change", showView);
subscribe("status", renderStatus);
subscribe("connection", (isConnected) => {
  document.body.classList.toggle("disconnected", !isConnected);
  getElement("connection").dataset.state = isConnected ? "online" : "offline";
  renderChildren(getElement("connection"), isConnected ? "Live" : "No connection to the server");
});
addEventListener("hashchange", showView);
addEventListener("unhandledrejection", (event) => {
  showToast(event.reason.message, true);
  if (event.reason instanceof RequestError) event.preventDefault(); // Only defects of the page reach the console.
});
addEventListener("click", (event) => {
  if (!event.target.closest("[aria-disabled=true]")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
pollStatus();
