// DOM helpers. User-supplied names enter the page only as text nodes.

const getElement = (id) => document.getElementById(id);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Each column has a `heading`, a `render(item)` that returns the cell's content, and optionally a `className`. */
function renderTable(table, columns, items, emptyText, initializeRow) {
  const headings = columns.map(({ heading, className = "" }) => createElement("th", { className, scope: "col" }, heading));
  const body = createElement("tbody", {});
  for (const item of items) {
    const cells = columns.map(({ render, className = "" }) => createElement("td", { className }, render(item)));
    const row = body.appendChild(createElement("tr", { item }, ...cells));
    initializeRow?.(row, item);
  }
  if (!items.length) body.insertRow().append(createElement("td", { className: "empty", colSpan: columns.length }, emptyText));
  const focusedRow = table.contains(document.activeElement) && document.activeElement.closest("tr");
  table.replaceChildren(createElement("thead", {}, createElement("tr", {}, ...headings)), body);
  if (focusedRow) {
    // The focused button was removed, which would send keyboard navigation back to the top of the page.
    const row = [...body.rows].find((row) => row.item === focusedRow.item) ?? body;
    (row.querySelector("button") ?? table.parentElement).focus({ preventScroll: true });
  }
  return table;
}

/** Calls `renderItems` with one page of `items`, so that a list of any length costs the same. */
function renderPaginated(section, items, pageSize, renderItems, start = 0) {
  const end = Math.min(start + pageSize, items.length);
  const pager = section.querySelector("nav");
  renderItems(items.slice(start, end));
  const createButton = (text, newStart, index) => {
    const onclick = () => {
      renderPaginated(section, items, pageSize, renderItems, newStart);
      const buttons = pager.querySelectorAll("button");
      buttons[buttons[index].disabled ? 1 - index : index].focus();
    };
    return createElement("button", { disabled: newStart < 0 || newStart >= items.length, onclick }, text);
  };
  const range = `${formatNumber(start + 1)}–${formatNumber(end)} of ${formatNumber(items.length)}`;
  const controls = [range, createButton("Previous", start - pageSize, 0), createButton("Next", end, 1)];
  pager.replaceChildren(...(items.length > pageSize ? controls : []));
}

/** Returns a function whose calls are merged into one call of `callback`, at the time that `schedule` chooses. */
function coalesceCalls(schedule, callback) {
  let isPending = false;
  return () => {
    if (isPending) return;
    isPending = true;
    schedule(() => {
      isPending = false;
      callback();
    });
  };
}
