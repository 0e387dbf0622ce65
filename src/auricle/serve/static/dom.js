// DOM helpers. Room and class names enter the page only as text nodes and attribute values.

const SVG_TAGS = new Set(["svg", "path", "use"]);
const ERROR_TOAST_MS = 15_000;
const TOAST_MS = 2500;
const TOAST_MS_PER_CHARACTER = 40;

export const getElement = (id) => document.getElementById(id);

/** Attributes and children that are false, null or undefined are omitted. */
export function createElement(tag, { style, onclick, ...attributes } = {}, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (isPresent(value)) element.setAttribute(name, value);
  if (style) element.style.cssText = style; // The Content-Security-Policy forbids setting it as an attribute.
  element.onclick = onclick ?? null;
  element.append(...children.flat().filter(isPresent));
  return element;
}

const isPresent = (value) => (value ?? false) !== false;

export const createIcon = (name) => createElement("svg", { class: "icon", "aria-hidden": "true" }, createElement("use", { href: `#icon-${name}` }));

/** Updates the children of `parent` in place, so that focus and a click in progress survive. `data-key` identifies a node. */
export function renderChildren(parent, ...children) {
  const getKey = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const oldNodes = Map.groupBy(parent.childNodes, getKey);
  const nodes = children.flat().filter(isPresent).map((child) => {
    const node = child instanceof Node ? child : new Text(child);
    const oldNode = oldNodes.get(getKey(node))?.shift();
    return oldNode ? updateNode(oldNode, node) : node;
  });
  for (const unusedNode of [...oldNodes.values()].flat()) unusedNode.remove();
  const focusedElement = parent.contains(document.activeElement) && document.activeElement;
  nodes.forEach((node, index) => parent.childNodes[index] === node || parent.insertBefore(node, parent.childNodes[index] ?? null));
  if (focusedElement && focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
}

function updateNode(node, source) {
  if (node instanceof Text) return node.data === source.data ? node : Object.assign(node, { data: source.data });
  for (const name of node.getAttributeNames()) if (!source.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of source.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  node.onclick = source.onclick;
  renderChildren(node, ...source.childNodes);
  return node;
}

/** `options` are [value, text] pairs. */
export function renderOptions(select, options) {
  renderChildren(select, options.map(([value, text]) => createElement("option", { value, "data-key": value }, text)));
}

/** Shows a form control with its label, or hides it and excludes it from validation. */
export function toggleField(control, isVisible) {
  control.disabled = control.closest("label").hidden = !isVisible;
}

/** Unlike `disabled`, this keeps the keyboard focus on `button`. main.js discards its clicks. */
export const setEnabled = (button, isEnabled) => button.setAttribute("aria-disabled", !isEnabled);

/** Resolves to whether the user submitted `dialog` with its confirming button. */
export function showDialog(dialog) {
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onsubmit = ({ submitter }) => resolve(submitter.value === "confirm");
    // `close` is dispatched asynchronously, so it can belong to an earlier opening.
    dialog.onclose = () => dialog.open || resolve(false);
  });
}

export function confirmAction(question, buttonText) {
  getElement("confirm-question").textContent = question;
  getElement("confirm").textContent = buttonText;
  return showDialog(getElement("confirm-dialog"));
}

let toastTimer;

export function showToast(text, isError = false) {
  const toast = Object.assign(getElement("toast"), { textContent: text, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), isError ? ERROR_TOAST_MS : TOAST_MS + TOAST_MS_PER_CHARACTER * text.length);
}
