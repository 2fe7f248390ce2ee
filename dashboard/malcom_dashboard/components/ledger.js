// Draws cells.py. A row that can be picked has a button in its first cell, for the keyboard.

const MOST_ON_A_PHONE = 4; // columns

const span = (from, to) => `left:${100 * Math.min(from, to)}%;width:${100 * Math.abs(to - from)}%`;

const CELLS = {
  text: (cell) => [
    cell.picture ? make("img", { src: cell.picture, alt: "" }) : null,
    make("span", { class: "words" }, make(cell.strong ? "strong" : "span", { title: cell.text }, cell.text), cell.note ? make("small", {}, cell.note) : null),
  ],
  badge: (cell) => [make("span", { class: "badge", style: `--colour:${cell.colour}` }, cell.text)],
  bar: (cell) => [
    make(
      "span",
      { class: cell.usual ? "track" : "track plain", title: cell.hint },
      cell.usual ? make("i", { class: "usual", style: span(cell.usual[0], cell.usual[2]) }) : null,
      make("i", { class: cell.dot ? "fill dot" : "fill", style: `${span(cell.start, cell.end)};background:${cell.colour}` }),
      cell.usual ? make("i", { class: "median", style: `left:${100 * cell.usual[1]}%` }) : null,
    ),
    make("b", { "aria-description": cell.hint }, cell.text),
  ],
  stack: (cell) => [
    make(
      "span",
      { class: "stack", role: "img", title: cell.text, "aria-label": cell.text },
      ...cell.shares.map((share, i) => make("i", { style: `width:${100 * share}%;background:${cell.colours[i]}` })),
    ),
  ],
};

export default function ({ data, parentElement, setTriggerValue }) {
  const content = JSON.stringify(data);
  const old = parentElement.querySelector("table");
  const table = old?.content === content ? old : draw(data);
  if (table !== old) {
    const focused = old?.querySelector(":focus")?.dataset.key;
    if (old) old.replaceWith(table);
    else add(parentElement, "div", { class: "ledger" }, table);
    [...table.querySelectorAll("button")].find((button) => button.dataset.key === focused)?.focus({ preventScroll: true });
  }
  table.content = content;
  table.onclick = ({ target }) => {
    const [row, head] = [target.closest("tr[data-id]"), target.closest("th[data-id]")];
    if (row) setTriggerValue("pick", row.dataset.id);
    else if (head) setTriggerValue("sort", head.dataset.id);
  };
}

function draw({ label, columns, rows, selected }) {
  const side = (i) => (columns[i].right ? "right" : null);
  const heads = columns.map((column, i) => {
    const title = column.id ? make("button", { "data-key": `sort ${column.id}` }, column.title) : column.title;
    const note = column.note ? make("small", {}, column.note) : null;
    return make("th", { scope: "col", class: side(i), title: column.hint, "data-id": column.id, "aria-sort": column.order }, title, note);
  });
  const lines = rows.map((row) => {
    const cells = row.cells.map((cell, i) => {
      const isButton = i === 0 && row.id !== null;
      const attributes = isButton ? { "data-key": `pick ${row.id}`, "aria-description": row.hint } : {};
      const content = make(isButton ? "button" : "div", attributes, ...CELLS[cell.type](cell));
      return make("td", { class: side(i), "data-title": columns[i].title, style: cell.tint && `background:${cell.tint}` }, content);
    });
    return make("tr", { "data-id": row.id, title: row.hint, "aria-current": row.id !== null && row.id === selected ? "true" : null }, ...cells);
  });
  return make(
    "table",
    { "aria-label": label, class: columns.length > MOST_ON_A_PHONE ? "wide" : null },
    make("colgroup", {}, ...columns.map(({ width }) => make("col", { style: width && `width:${width}` }))),
    columns.some((column) => column.title) ? make("thead", {}, make("tr", {}, ...heads)) : null,
    make("tbody", {}, ...lines),
  );
}
