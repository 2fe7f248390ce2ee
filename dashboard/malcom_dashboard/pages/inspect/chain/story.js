// One channel of two images, from picture to LZW phrases, with one cursor through all ten panels.
// The panels themselves are in story_panels.js. Each step of zoom keeps a quarter of the scan,
// which on a Hilbert curve is a compact patch of the map.

const HINT = "Point at a cell, a point or a symbol to light the same place everywhere. Click to zoom in.";
const TOUCH_HINT = "Tap a cell, a point or a symbol to light the same place everywhere. Tap it again to zoom in.";
const KEYS = "Arrow keys move along the scan, Page Up and Page Down by a phrase, plus and minus zoom.";

const FINGER = 12; // pixels

const decode = (text, Type) => new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

async function readRow(row) {
  const picture = Object.assign(new Image(), { src: row.picture });
  await picture.decode();
  const symbols = decode(row.symbols, Uint8Array);
  const phrases = phrasesFrom([...decode(row.starts, Uint32Array), symbols.length]);
  return { ...row, picture, symbols, ...phrases, signal: decode(row.signal, Float32Array) };
}

class Story {
  constructor(parent) {
    this.root = add(parent, "div", { class: "story" });
    this.buildBar();
    this.grid = add(this.root, "div", { class: "columns", tabindex: 0, role: "application", "aria-label": KEYS });
    this.panels = COLUMNS.flatMap((column, index) => this.buildColumn(column, index));
    this.readout = add(this.root, "div", { class: "readout", "aria-live": "polite" });
    this.grid.onkeydown = (event) => this.press(event);
    this.grid.onblur = () => this.light(undefined);
    new ResizeObserver(() => this.rows && this.paint()).observe(this.grid);
  }

  buildBar() {
    const bar = add(this.root, "div", { class: "bar" });
    this.heading = add(bar, "h2");
    this.pathBox = make("input", { type: "checkbox", checked: "" });
    add(bar, "label", {}, this.pathBox, "Show the path");
    this.pathBox.onchange = () => this.paint();
    const group = add(bar, "div", { class: "zoom", role: "group", "aria-label": "Zoom" });
    const button = (sign, title, onclick) => Object.assign(add(group, "button", { title, "aria-label": title }, sign), { onclick });
    const middle = () => Math.floor((this.view.first + this.view.last) / 2);
    this.out = button("−", "Zoom out", () => this.zoomTo(this.view.zoom - 1, middle()));
    this.back = button("‹", "Previous part", () => this.zoomTo(this.view.zoom, this.view.first - 1));
    this.where = add(group, "span");
    this.on = button("›", "Next part", () => this.zoomTo(this.view.zoom, this.view.last));
    this.in = button("+", "Zoom in", () => this.zoomTo(this.view.zoom + 1, middle()));
  }

  buildColumn({ kind, paint, title, caption }, index) {
    const figure = add(this.grid, "figure", { class: kind });
    add(figure, "h3", {}, `${index ? "→ " : ""}${title}`);
    const panels = [0, 1].map((row) => {
      const element = add(figure, "div", { class: "panel" });
      const panel = { paint, row, element, base: add(element, "canvas"), top: add(element, "canvas") };
      panel.label = add(element, "span", { class: "who" });
      if (kind === "string") panel.count = add(element, "span", { class: "count" });
      const under = (event) => panel.drawn?.at(event.offsetX, event.offsetY);
      panel.top.onpointermove = (event) => this.light(under(event));
      panel.top.onpointerleave = (event) => event.pointerType !== "touch" && this.light(undefined);
      // A finger cannot hover, so its first tap only points, and a second one nearby zooms.
      panel.top.onpointerdown = ({ pointerType, offsetX: x, offsetY: y }) => {
        const isAgain = this.tap?.panel === panel && Math.hypot(x - this.tap.x, y - this.tap.y) < FINGER;
        this.tap = pointerType === "touch" && !isAgain ? { panel, x, y } : undefined;
      };
      panel.top.onpointercancel = () => (this.tap = undefined);
      panel.top.onclick = (event) => {
        if (this.tap || under(event) === undefined) return this.light(under(event));
        const zoom = this.view.zoom + (kind === "picture" && this.view.zoom ? 0 : 1);
        this.zoomTo(zoom > this.data.maxZoom ? 0 : zoom, under(event));
        this.light(under(event));
      };
      return panel;
    });
    add(figure, "figcaption", {}, caption);
    return panels;
  }

  async show(data) {
    this.latest = data;
    const rows = await Promise.all(data.rows.map(readRow));
    if (this.latest !== data) return;
    const order = decode(data.order, Uint32Array);
    Object.assign(this, { data, rows, scan: scanOf(order) });
    if (this.position >= order.length) this.position = undefined;
    this.heading.textContent = data.heading;
    for (const { label, count, row } of this.panels) {
      label.textContent = rows[row].name;
      label.style.borderColor = rows[row].colour;
      if (count) count.textContent = rows[row].summary;
    }
    // While a zoom of ours is on its way to the server, its answers to earlier ones are out of date.
    const [zoom, at] = this.unsent && this.view.order.length === order.length ? this.unsent : [data.zoom, data.at];
    this.look(zoom, at);
  }

  look(zoom, position) {
    const length = this.scan.order.length;
    const parts = 4 ** zoom;
    const part = Math.floor((clamp(position, 0, length - 1) * parts) / length);
    const [first, last] = [part, part + 1].map((edge) => Math.ceil((edge * length) / parts));
    const shows = (at) => first <= at && at < last;
    const view = (this.view = { ...this.data, ...this.scan, zoom, first, last, shows });
    let [left, top, right, bottom] = [view.width, view.height, 0, 0];
    for (let at = first; at < last; at++) {
      const [x, y] = cellOf(view, at);
      [left, top, right, bottom] = [Math.min(left, x), Math.min(top, y), Math.max(right, x), Math.max(bottom, y)];
    }
    view.box = { x: left, y: top, width: right - left + 1, height: bottom - top + 1 };
    this.where.textContent = zoom ? `Part ${part + 1} of ${parts}` : "Whole map";
    this.out.disabled = zoom === 0;
    this.in.disabled = zoom === view.maxZoom;
    this.back.disabled = part === 0;
    this.on.disabled = part === parts - 1;
    this.paint();
  }

  zoomTo(zoom, position) {
    this.look(clamp(zoom, 0, this.data.maxZoom), position);
    this.unsent = [this.view.zoom, this.view.first];
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      this.report(this.unsent);
      this.unsent = undefined;
    }, 300);
  }

  paint() {
    this.view.showsPath = this.pathBox.checked;
    const sizes = this.panels.map((panel) => panel.element.getBoundingClientRect());
    for (const [index, panel] of this.panels.entries()) {
      const { width, height } = sizes[index];
      const pen = penFor(panel.base, sizes[index]);
      if (width && height) panel.drawn = panel.paint(pen, width, height, this.rows[panel.row], this.view);
      panel.pen = penFor(panel.top, sizes[index]);
    }
    this.light(this.position);
  }

  light(position) {
    if (!this.rows) return;
    this.position = position;
    for (const { pen, top, drawn } of this.panels) {
      pen.clearRect(0, 0, top.width / devicePixelRatio + 1, top.height / devicePixelRatio + 1);
      if (position !== undefined) drawn?.light(pen, position);
    }
    this.readout.replaceChildren();
    if (position === undefined) {
      add(this.readout, "p", { class: "hint" }, this.grid.matches(":focus-visible") ? KEYS : matchMedia("(hover: none)").matches ? TOUCH_HINT : HINT);
      return;
    }
    const [column, line] = cellOf(this.view, position);
    add(this.readout, "p", {}, `Step ${position + 1} · row ${line}, column ${column}`);
    for (const row of this.rows) this.describe(row, position);
  }

  describe(row, position) {
    const [first, last] = phraseSpan(row, position);
    const letters = Array.from(row.symbols.subarray(first, Math.min(last, first + 12)), (symbol) => symbol.toString(36));
    const line = add(this.readout, "p");
    add(line, "b", {}, row.letter).style.color = row.colour;
    line.append(`: value ${shortNumber(row.signal[position], 3)} → symbol ${row.symbols[position]}, in phrase ${row.phraseAt[position] + 1}: `);
    add(line, "code", {}, letters.join("") + (last - first > 12 ? `… (${last - first})` : ""));
  }

  press(event) {
    if (!this.rows || event.ctrlKey || event.metaKey || event.altKey) return;
    const { first, last, zoom, order } = this.view;
    const here = this.position ?? first;
    const step = this.position === undefined ? 0 : event.shiftKey ? 16 : 1;
    const target = {
      ArrowRight: here + step,
      ArrowLeft: here - step,
      PageDown: phraseSpan(this.rows[0], here)[1],
      PageUp: phraseSpan(this.rows[0], Math.max(0, here - 1))[0],
      Home: first,
      End: last - 1,
    }[event.key];
    const deeper = { "+": 1, "=": 1, "-": -1 }[event.key];
    if (target === undefined && !deeper) return;
    event.preventDefault();
    const position = clamp(target ?? here, 0, order.length - 1);
    if (deeper || !this.view.shows(position)) this.zoomTo(zoom + (deeper ?? 0), position);
    this.light(position);
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const story = (parentElement.story ??= new Story(parentElement));
  story.report = (view) => setTriggerValue("zoom", view);
  story.show(data);
}
