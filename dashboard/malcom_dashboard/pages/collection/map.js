// The map's view, gestures and legend. It is `aria-busy` until the dots and the thumbnails in view are drawn.

const ARRAYS = { points: Float32Array, values: Float32Array, selected: Uint8Array, marked: Uint8Array };
const MAX_CORNERS = 40;
const MAX_ROOM = 1500;
const GLIDE_MILLISECONDS = 500;
const ICONS = {
  Lasso: "M7 15c-2.5-1-4-3-4-5 0-3.5 4-6 9-6s9 2.5 9 6-4 6-9 6h-2M10 16a2 2 0 1 0-2 2c1 1 .5 2.5-1.5 3",
  Move: "M12 3v18M3 12h18M9 6l3-3 3 3M9 18l3 3 3-3M6 9l-3 3 3 3M18 9l3 3-3 3",
  "Zoom in": "M12 5v14M5 12h14",
  "Zoom out": "M5 12h14",
  "Show all": "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  "Clear selection": "M6 6l12 12M18 6 6 18",
};

const shortNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

// As `inside` in map.py.
function isInside(x, y, outline) {
  let winding = 0;
  for (let index = 0, last = outline.length - 1; index < outline.length; last = index++) {
    const from = outline[last], to = outline[index];
    if (from[1] <= y === to[1] <= y) continue;
    const side = (to[0] - from[0]) * (y - from[1]) - (x - from[0]) * (to[1] - from[1]);
    winding += from[1] <= y ? side > 0 : -(side < 0);
  }
  return winding !== 0;
}

// Drops the corners that matter least, so that an outline fits in a link.
function simplified(path) {
  const corners = [...path];
  while (corners.length > MAX_CORNERS) {
    const areas = corners.map(([x, y], index) => {
      const [x0, y0] = corners.at(index - 1), [x1, y1] = corners[(index + 1) % corners.length];
      return Math.abs((x0 - x) * (y1 - y) - (x1 - x) * (y0 - y));
    });
    corners.splice(areas.indexOf(Math.min(...areas)), 1);
  }
  return corners;
}

// A fixed order in which no set or class comes last, and so hides the others.
function shuffled(count) {
  const rows = Uint32Array.from({ length: count }, (_, row) => row);
  for (let last = count - 1, seed = 1; last > 0; last--) {
    const other = (seed = (seed * 48271) % 2147483647) % (last + 1);
    [rows[last], rows[other]] = [rows[other], rows[last]];
  }
  return rows;
}

class ImageMap {
  constructor(parent) {
    Object.assign(this, { digests: {}, arrays: {}, pointers: new Map(), tiles: new Map(), buttons: {}, spotlight: null });
    this.root = add(parent, "div", { class: "map", "aria-busy": true });
    this.stage = add(this.root, "div", { class: "stage" });
    this.canvas = add(this.stage, "canvas", { tabindex: 0, role: "img" });
    this.rope = add(add(this.stage, "svg", { class: "rope" }), "path");
    this.hint = add(this.stage, "p", { class: "hint" });
    this.card = add(this.stage, "div", { class: "card", hidden: "" });
    this.legend = add(this.root, "div", { class: "legend" });
    const tools = add(this.stage, "div", { class: "tools" });
    const actions = {
      Lasso: () => this.use("Lasso"),
      Move: () => this.use("Move"),
      "Zoom in": () => this.zoom(2),
      "Zoom out": () => this.zoom(0.5),
      "Show all": () => this.look(this.home),
      "Clear selection": () => this.lasso([]),
    };
    for (const [name, action] of Object.entries(actions)) {
      const icon = make("svg", { viewBox: "0 0 24 24" }, make("path", { d: ICONS[name] }));
      this.buttons[name] = add(tools, "button", { title: name, "aria-label": name }, icon);
      this.buttons[name].onclick = () => this.scene && action();
    }
    this.use(matchMedia("(pointer: coarse)").matches ? "Move" : "Lasso");
    const handlers = { pointerdown: this.press, pointermove: this.drag, pointerup: this.release, pointercancel: this.release, wheel: this.wheel, keydown: this.key };
    for (const [name, handler] of Object.entries(handlers))
      this.canvas.addEventListener(name, (event) => this.scene && handler.call(this, event), { passive: false });
    this.canvas.onpointerleave = () => this.hover(null);
    this.watcher = new ResizeObserver(() => this.drawSoon());
  }

  async show(data, send) {
    Object.assign(this, { send, latest: data });
    this.watcher.observe(this.stage);
    this.stage.style.setProperty("--height", `${data.height}px`);
    this.root.ariaBusy = this.isLoading = true;
    const load = async (name) => {
      const answer = await fetch(`${data.url}/${data.digests[name]}`);
      if (!answer.ok) throw new Error(answer.statusText);
      return [name, new ARRAYS[name](await answer.arrayBuffer())];
    };
    const changed = Object.keys(ARRAYS).filter((name) => data.digests[name] !== this.digests[name]);
    const loaded = await Promise.all(changed.map(load)).catch(() => null); // a later run has replaced them
    if (!loaded || this.latest !== data) return;
    const before = { ...this.arrays, ...this.data };
    Object.assign(this, { data, digests: { ...data.digests }, isLoading: false, current: data.current });
    Object.assign(this.arrays, Object.fromEntries(loaded));
    if (changed.includes("points")) this.setPoints(before.points);
    if (changed.includes("values") || JSON.stringify(before.legend) !== JSON.stringify(data.legend)) this.setColours();
    this.thumbnails.url = `${data.url}/${data.digests.points}`;
    this.thumbnails.retry();
    const isOutOfView = this.scene && !changed.includes("points") && !this.scene.visible.includes(data.current);
    if (data.current !== null && data.current !== before.current && isOutOfView) {
      const [x, y] = this.arrays.points.subarray(2 * data.current);
      this.look({ ...this.view, x, y });
    }
    this.drawSoon();
  }

  setPoints(before) {
    const { points } = this.arrays, count = points.length / 2;
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
      const along = points.filter((_, index) => index % 2 === axis);
      return [along.reduce((a, b) => Math.min(a, b)), along.reduce((a, b) => Math.max(a, b))];
    });
    this.span = [right - left, bottom - top].map((side) => Math.max(side, (right - left + bottom - top) / 4) || 1);
    this.home = { x: (left + right) / 2, y: (top + bottom) / 2, zoom: 1 };
    // The view outlasts this element, and images that are added to the map or taken off its end.
    this.name = String(points.subarray(0, 4));
    const isSameMap = window.malcomMap?.name === this.name;
    const glides = !isSameMap && before?.length === points.length && !matchMedia("(prefers-reduced-motion)").matches;
    this.glide = glides ? { xs: this.scene?.xs, ys: this.scene?.ys, start: performance.now() } : null;
    Object.assign(this, { order: shuffled(count), tiles: new Map(), hovered: null });
    this.thumbnails = new Thumbnails("", () => this.drawSoon());
    this.canvas.ariaLabel = `A map of ${count.toLocaleString("en")} images. Similar images lie close together.`;
    this.look(isSameMap ? window.malcomMap.view : this.home);
  }

  setColours() {
    const { title, names, counts, colours, ends } = this.data.legend;
    const step = (value) => clamp(Math.floor((colours.length * (value - ends[0])) / (ends[1] - ends[0] || 1)), 0, colours.length - 1);
    this.palette = [...colours, this.data.colours.none];
    this.shades = Uint32Array.from(this.arrays.values, (value) => (Number.isNaN(value) ? colours.length : names ? value : step(value)));
    const spot = (shade) => ((this.spotlight = shade), this.drawSoon());
    const entry = (name, shade, count) => {
      const parts = [make("i", { style: `background:${this.palette[shade]}` }), name, make("small", {}, count.toLocaleString("en"))];
      const node = make("span", { class: "entry", tabindex: -1 }, ...parts);
      node.onmouseenter = node.onfocus = () => spot(shade);
      node.onmouseleave = node.onblur = () => spot(null);
      return count ? node : "";
    };
    const scale = () => [shortNumber(ends[0]), make("i", { style: `background:linear-gradient(90deg,${colours})` }), shortNumber(ends[1])];
    const entries = names?.map((name, shade) => entry(name, shade, counts[shade])) ?? [make("span", { class: "scale" }, ...scale())];
    this.legend.replaceChildren(make("b", {}, title), ...entries, entry("none", colours.length, this.arrays.values.filter(Number.isNaN).length));
    this.spotlight = null;
  }

  use(tool) {
    this.root.dataset.tool = this.tool = tool;
    for (const name of ["Lasso", "Move"]) this.buttons[name].ariaPressed = name === tool;
    const byMouse = tool === "Lasso" ? "Drag to select · Shift-drag to move" : "Drag to move · Shift-drag to select";
    const byTouch = tool === "Lasso" ? "Draw around images" : "Drag to move";
    this.hint.textContent = matchMedia("(pointer: coarse)").matches ? `${byTouch} · Pinch to zoom` : `${byMouse} · Scroll to zoom`;
  }

  look({ x, y, zoom }) {
    const near = (value, middle, side) => clamp(value, middle - side / 2, middle + side / 2);
    this.view = { x: near(x, this.home.x, this.span[0]), y: near(y, this.home.y, this.span[1]), zoom };
    window.malcomMap = { name: this.name, view: this.view };
    this.hovered = null;
    this.drawSoon();
  }

  // Scales about a spot on the canvas, and then moves by some pixels.
  zoom(factor, [x, y] = [this.scene.width / 2, this.scene.height / 2], [right, down] = [0, 0]) {
    const { width, height, unit, roomAtHome } = this.scene, { view } = this;
    const zoom = clamp(view.zoom * factor, 1, Math.max(8, MAX_ROOM / roomAtHome));
    const shift = (offset, moved) => offset / (unit * view.zoom) - (offset + moved) / (unit * zoom);
    this.look({ x: view.x + shift(x - width / 2, right), y: view.y + shift(y - height / 2, down), zoom });
  }

  drawSoon() {
    this.root.ariaBusy = true;
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.data && this.stage.clientWidth) this.draw();
    });
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.stage;
    const { points, selected, marked } = this.arrays, { view, shades, spotlight, order } = this;
    const padding = clamp(400 / Math.sqrt(order.length), 30, width / 5);
    const unit = Math.min((width - 2 * padding) / this.span[0], (height - 2 * padding) / this.span[1]);
    const scale = unit * view.zoom;
    const rest = this.glide?.xs ? Math.max(0, 1 - (performance.now() - this.glide.start) / GLIDE_MILLISECONDS) ** 3 : 0;
    const xs = new Float32Array(order.length), ys = new Float32Array(order.length), visible = [];
    for (const row of order) {
      let x = (points[2 * row] - view.x) * scale + width / 2, y = (points[2 * row + 1] - view.y) * scale + height / 2;
      if (rest) [x, y] = [x + (this.glide.xs[row] - x) * rest, y + (this.glide.ys[row] - y) * rest];
      xs[row] = x;
      ys[row] = y;
      if (x > -64 && y > -64 && x < width + 64 && y < height + 64) visible.push(row);
    }
    const style = getComputedStyle(this.root), context = this.canvas.getContext("2d");
    const themed = (name) => ((context.fillStyle = style.getPropertyValue(`--st-${name}-color`)), context.fillStyle);
    const hasSelection = selected.includes(1);
    const roomAtHome = unit * Math.sqrt((this.span[0] * this.span[1]) / order.length); // pixels between images, if spread evenly
    const scene = (this.scene = {
      ...{ width, height, unit, xs, ys, visible, shades, marked, roomAtHome, room: roomAtHome * view.zoom },
      ...{ ratio: Math.min(devicePixelRatio, 2), palette: this.palette, current: this.current },
      ...{ paper: themed("background"), accent: themed("primary"), markColour: this.data.colours.marked },
      isLit: (row) => (spotlight === null ? !hasSelection || selected[row] === 1 : shades[row] === spotlight),
    });
    for (const side of ["width", "height"])
      if (this.canvas[side] !== Math.round(scene[side] * scene.ratio)) this.canvas[side] = Math.round(scene[side] * scene.ratio);
    paintDots(context, scene);
    this.buttons["Clear selection"].hidden = !hasSelection;
    if (rest) return this.drawSoon();
    this.tiles = chooseTiles(scene, this.tiles);
    paintTiles(context, scene, this.tiles, this.thumbnails);
    this.hover(this.hovered);
    this.root.ariaBusy = this.isLoading || this.thumbnails.isBusy;
  }

  rowAt([x, y]) {
    for (const [row, tile] of this.tiles)
      if (Math.max(Math.abs(tile.x - x), Math.abs(tile.y - y)) <= tile.size / 2 && this.thumbnails.known.get(row)) return row;
    const { visible, xs, ys } = this.scene;
    let nearest = null, least = 16 ** 2;
    for (const row of visible) {
      const distance = (xs[row] - x) ** 2 + (ys[row] - y) ** 2;
      if (distance < least) [nearest, least] = [row, distance];
    }
    return nearest;
  }

  hover(row) {
    this.hovered = row;
    this.thumbnails?.want([...(row === null ? [] : [row]), ...this.tiles.keys()]);
    const found = this.thumbnails?.known.get(row);
    this.canvas.classList.toggle("on-image", row !== null);
    if ((this.card.hidden = !found)) return;
    const { names, title } = this.data.legend, value = this.arrays.values[row];
    const says = Number.isNaN(value) ? "" : (names?.[value] ?? `${title} ${shortNumber(value)}`);
    this.card.replaceChildren(found.image.cloneNode(), make("b", {}, says), make("span", {}, found.name));
    const { width, height, xs, ys } = this.scene, { x, y, size } = this.tiles.get(row) ?? { x: xs[row], y: ys[row], size: 8 };
    const left = x < width / 2 ? x + size / 2 + 10 : x - size / 2 - 10 - this.card.offsetWidth;
    this.card.style.translate = `${left}px ${clamp(y - this.card.offsetHeight / 2, 4, height - this.card.offsetHeight - 4)}px`;
  }

  press(event) {
    if (event.button > 1) return;
    const spot = [event.offsetX, event.offsetY];
    this.canvas.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, spot);
    const isAlone = this.pointers.size === 1;
    const selects = isAlone && event.button === 0 && (this.tool === "Lasso") !== event.shiftKey;
    this.gesture = { path: [spot], selects, isClick: isAlone };
    this.rope.removeAttribute("d");
  }

  drag(event) {
    const spot = [event.offsetX, event.offsetY], last = this.pointers.get(event.pointerId), { gesture } = this;
    if (!last) return this.hover(this.rowAt(spot));
    const from = ([x, y], to = spot) => Math.hypot(to[0] - x, to[1] - y);
    if ((gesture.isClick &&= from(gesture.path[0]) < 6)) return;
    this.pointers.set(event.pointerId, spot);
    this.hover(null);
    const other = [...this.pointers].find(([id]) => id !== event.pointerId)?.[1];
    const moved = spot.map((value, axis) => (value - last[axis]) / (other ? 2 : 1));
    if (other) this.zoom(from(other) / from(other, last) || 1, other.map((value, axis) => (value + last[axis]) / 2), moved);
    else if (!gesture.selects) this.zoom(1, spot, moved);
    else if (from(gesture.path.at(-1)) > 3) {
      gesture.path.push(spot);
      this.rope.setAttribute("d", `M${gesture.path.join("L")}Z`);
    }
  }

  release(event) {
    if (!this.pointers.delete(event.pointerId)) return;
    this.rope.removeAttribute("d");
    if (event.type === "pointercancel") return;
    const { path, selects, isClick } = this.gesture, { width, height, unit } = this.scene, { x, y, zoom } = this.view;
    const row = isClick ? this.rowAt(path[0]) : null;
    if (row !== null) {
      this.send("pick", (this.current = row));
      this.drawSoon();
    } else if (selects && !isClick) {
      const scale = unit * zoom, round = (value) => Number(value.toFixed(Math.max(0, Math.ceil(Math.log10(scale)))));
      // A straight drag encloses nothing, so it stands for the box of which it is the diagonal.
      const [[x0, y0], [x1, y1]] = [path[0], path.at(-1)], length = Math.hypot(x1 - x0, y1 - y0);
      const isStraight = path.every(([u, v]) => Math.abs((x1 - x0) * (v - y0) - (y1 - y0) * (u - x0)) < 0.08 * length ** 2);
      const corners = isStraight ? [[x0, y0], [x1, y0], [x1, y1], [x0, y1]] : simplified(path);
      this.lasso(corners.map(([u, v]) => [round(x + (u - width / 2) / scale), round(y + (v - height / 2) / scale)]));
    }
  }

  // Drawn at once, while the server finds the same rows.
  lasso(outline) {
    const { points, selected } = this.arrays;
    this.arrays.selected = selected.map((_, row) => isInside(points[2 * row], points[2 * row + 1], outline));
    const sent = this.arrays.selected.includes(1) ? outline : [];
    this.drawSoon();
    requestAnimationFrame(() => setTimeout(() => this.send("lasso", sent))); // a rerun's start would delay the frame
  }

  wheel(event) {
    if (event.deltaY > 0 && this.view.zoom === 1 && !event.ctrlKey) return; // the page scrolls on
    event.preventDefault();
    const speed = event.deltaMode ? 0.1 : event.ctrlKey ? 0.01 : 0.003; // by lines, a touchpad's pinch, or by pixels
    this.zoom(Math.exp(clamp(-event.deltaY * speed, -0.7, 0.7)), [event.offsetX, event.offsetY]);
  }

  key(event) {
    const moved = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
    const factor = { "+": 2, "=": 2, "-": 0.5 }[event.key];
    if (event.key === "Escape") this.lasso([]);
    if (!(moved || factor) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.zoom(factor ?? 1, undefined, moved);
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const map = (parentElement.imageMap ??= new ImageMap(parentElement));
  map.show(data, setTriggerValue);
  return () => map.watcher.disconnect();
}
