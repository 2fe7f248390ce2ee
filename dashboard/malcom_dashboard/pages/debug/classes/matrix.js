// Mistakes are shaded on a scale of their own: beside the diagonal they would all look pale.

function draw(data) {
  const most = (counts) => Math.max(1, ...counts.flat());
  const cell = (row, column) => {
    const count = data.counts[row][column];
    if (!count) return make("td");
    const kind = ["wrong", "right", "counts"].find((name) => data[name][row][column]);
    const title = `${data.rows[row]} taken for ${data.columns[column]}: ${count}`;
    const style = `--share:${12 + (58 * data[kind][row][column]) / most(data[kind])}%`;
    return make("td", {}, make("button", { class: kind, style, title, "aria-label": title, "data-id": `${row}-${column}` }, `${count}`));
  };
  const head = (name, scope) => make("th", { scope, title: name }, make("span", {}, name));
  const corner = make("td", { class: "corner" }, "predicted →", make("br"), "true ↓");
  return make(
    "table",
    { "aria-label": "Confusion matrix" },
    make("thead", {}, make("tr", {}, corner, ...data.columns.map((name) => head(name, "col")))),
    make("tbody", {}, ...data.rows.map((name, row) => make("tr", {}, head(name, "row"), ...data.columns.map((_, column) => cell(row, column))))),
  );
}

export default function ({ data, parentElement, setTriggerValue }) {
  const frame = parentElement.querySelector(".matrix") ?? add(parentElement, "div", { class: "matrix" });
  const content = JSON.stringify({ ...data, selected: null });
  if (frame.content !== content) frame.replaceChildren(draw(data));
  frame.content = content;
  for (const button of frame.querySelectorAll("button")) button.ariaPressed = button.dataset.id === data.selected;
  frame.onclick = ({ target }) => target.dataset.id && setTriggerValue("pick", target.dataset.id);
}
