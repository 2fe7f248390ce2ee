// The pad: a sheet with its tools, beside the readings that follow every stroke.

const ICONS = {
  Eraser: "M9 20h11M4.6 13.4l9-9a2 2 0 0 1 2.8 0l3.2 3.2a2 2 0 0 1 0 2.8L10 20H8l-3.4-3.8a2 2 0 0 1 0-2.8zM9 9l6 6",
  Undo: "M9 5L4 10l5 5M4 10h11a5 5 0 0 1 0 10h-3",
  Clear: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  Photograph: "M3 8h4l2-3h6l2 3h4v11H3zM12 9.5a3.5 3.5 0 1 0 0 7a3.5 3.5 0 0 0 0-7z",
};
const BRUSH_NAMES = ["Thin brush", "Medium brush", "Thick brush"];
const LEAST_MOVE = 6; // of STROKE_GRID
const MAX_UNDO = 200;
const NO_SERVER = "The dashboard did not answer. If it is still running, reload the page.";

// The pad, with its drawing and its challenge, outlasts a visit to another view.
let keptPad;

function addButton(parent, label, onclick, attributes = {}) {
  return Object.assign(add(parent, "button", { type: "button", ...attributes }, label), { onclick });
}

// The engine for a network that does not run in the browser. See served.py.
function serverEngine(url) {
  return {
    async run(pixels, rate, followed) {
      const query = new URLSearchParams({ ...(rate && { rate }), ...(followed && { layer: followed[0], channel: followed[1] }) });
      const response = await fetch(`${url}?${query}`, { method: "POST", body: Float32Array.from(pixels) }).catch(() => null);
      if (!response?.ok) throw new Error(response?.status === 422 ? await response.text() : NO_SERVER);
      return unpackArrays(await response.json());
    },
  };
}

class Pad {
  constructor(parent, data) {
    Object.assign(this, { data, sheet: new Sheet(data.frame), samples: data.samples, brush: 1, ink: "White", erases: false });
    this.root = add(parent, "div", { class: `pad${data.isSlide ? " in-slide" : ""}` });
    this.above = add(this.root, "div", { class: "above" });
    const card = add(this.above, "section", { class: "card" });
    this.notice = add(this.above, "p", { class: "notice", role: "alert" });
    const body = add(this.root, "div", { class: "body" });
    const [left, right] = [add(body, "div", { class: "hand" }), add(body, "div", { class: "eye" })];
    this.buildSheet(left);
    this.buildTools(left);
    this.buildSamples(left);
    this.challenges = new Challenges(this, card, add(left, "section", { class: "list" }));
    this.verdicts = new Verdicts(right, data);
    this.mosaics = new Mosaics(right, data, (...channel) => this.follow(channel));
    this.chain = new Chain(right, data, () => this.follow(null));
    this.foot = add(right, "p", { class: "foot" });
  }

  get picture() {
    return this.history.at(-1).picture;
  }

  // What is on the pad now, for a link.
  get drawn() {
    return { ...this.history.at(-1), pixels: this.pixels };
  }

  buildSheet(parent) {
    const { width, height } = this.sheet.image;
    const label = "The pad. Draw with a mouse, a pen or a finger.";
    this.canvas = make("canvas", { "data-role": "pad", width, height, role: "img", "aria-label": label, tabindex: -1 });
    this.hint = make("span", { class: "hint" });
    add(parent, "div", { class: "sheet", style: `--aspect:${width / height}` }, this.canvas, this.hint);
    this.canvas.onpointerdown = (event) => {
      if (this.stroke || event.button) return; // a second finger, or the palm
      this.canvas.setPointerCapture(event.pointerId);
      this.stroke = { ink: this.erases ? null : this.ink, brush: this.brush, points: [] };
      [this.pointer, this.box] = [event.pointerId, this.canvas.getBoundingClientRect()];
      this.above.style.height = `${this.above.getBoundingClientRect().height}px`; // the sheet must not move under the pen
      this.remember({ ...this.picture, strokes: [...this.picture.strokes, this.stroke] });
      this.sheet.picture = this.picture;
      this.extend([event]);
    };
    this.canvas.onpointermove = (event) => {
      const events = event.getCoalescedEvents?.() ?? [];
      if (this.stroke && event.pointerId === this.pointer) this.extend(events.length ? events : [event]);
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = (event) => {
      if (event.pointerId !== this.pointer) return;
      this.above.style.height = "";
      this.stroke = this.pointer = null;
      if (!this.isPicked) this.followed = null;
      if (this.isOnServer) this.judge();
      else if (!this.isJudging && this.result) this.showChannels();
    };
    this.root.ondragover = (event) => event.preventDefault();
    this.root.ondrop = (event) => this.take(event, event.dataTransfer);
    this.root.onkeydown = (event) => event.target.matches("input, select") && event.stopPropagation(); // from Streamlit's shortcuts
  }

  buildTools(parent) {
    const tools = add(parent, "div", { class: "tools", role: "toolbar", "aria-label": "Drawing tools" });
    const tool = (row, name, content, act) =>
      addButton(row, content, () => (act(), this.markTools()), { title: name, "aria-label": name });
    const icon = (name, act) => tool(tools, name, make("svg", { viewBox: "0 0 24 24" }, make("path", { d: ICONS[name] })), act);
    this.brushes = BRUSH_NAMES.map((name, size) => tool(tools, name, make("i", { style: `width:${6 + 7 * size}px` }), () => (this.brush = size)));
    this.eraser = icon("Eraser", () => (this.erases = !this.erases));
    this.undoer = icon("Undo", () => this.undo());
    icon("Clear", () => this.start(this.sheet.blank));
    const chooser = add(tools, "input", { type: "file", accept: "image/*", hidden: "" });
    chooser.onchange = () => chooser.files[0] && this.photograph(chooser.files[0]).then(() => (chooser.value = ""));
    assign(icon("Photograph", () => chooser.click()), { class: "photo", title: "Take or choose a photograph. You can also drop or paste one." }).append("Photo");

    const row = add(parent, "div", { class: "inks" });
    const inks = Object.entries(INKS).slice(0, this.data.frame.channels === 1 ? 3 : undefined);
    this.inks = inks.map(([ink, colour]) => tool(row, ink, make("i", { style: `background:rgb(${colour})` }), () => Object.assign(this, { ink, erases: false })));
    this.preparer = make("input", { type: "checkbox", role: "switch" });
    this.preparer.onchange = () => this.put(this.picture, this.preparer.checked);
    add(row, "label", { title: "The normal images are light on black, and centred." }, this.preparer, make("span"));
  }

  buildSamples(parent) {
    const section = add(parent, "section", { class: "samples" }, make("h3", {}, "Start from ", make("small", {}, `a blank sheet, a ${this.data.words.usual} image or an unusual one`)));
    const row = add(section, "div");
    this.starts = [this.sheet.blank, ...this.samples].map((source) => {
      const tile = source.pixels ? showImage(make("canvas"), toImage(source.pixels, this.data.frame)) : make("i");
      return [source, addButton(row, tile, () => this.start(source), { title: source.name, "aria-label": source.name, class: source.isOod ? "ood" : null })];
    });
  }

  markTools() {
    const { picture, prepares } = this.history.at(-1);
    this.brushes.forEach((button, size) => (button.ariaPressed = size === this.brush));
    this.inks.forEach((button) => (button.ariaPressed = !this.erases && button.title === this.ink));
    this.starts.forEach(([source, button]) => (button.ariaPressed = source.id === picture.source.id));
    this.eraser.ariaPressed = this.erases;
    this.undoer.disabled = this.history.length < 2;
    this.preparer.checked = prepares;
    this.preparer.parentElement.hidden = !picture.source.scan;
    this.preparer.nextSibling.textContent = picture.source.ground === 0 ? "Centre" : "Invert and centre";
    const hasDrawn = this.history.some((each) => each.picture.strokes.length);
    const isFresh = !picture.strokes.length && (picture.source === this.sheet.blank || (picture.source.pixels && !hasDrawn));
    this.hint.textContent = !isFresh ? "" : picture.source === this.sheet.blank ? "Draw here" : "Draw on it";
  }

  remember(picture, prepares = this.history.at(-1).prepares) {
    if (this.history.push({ picture, prepares }) > MAX_UNDO) this.history.shift();
    this.tell("");
    this.markTools();
  }

  extend(events) {
    const [{ points }, { left, top, width, height }] = [this.stroke, this.box];
    for (const { clientX, clientY } of events) {
      const [x, y] = [(clientX - left) / width, (clientY - top) / height].map((share) => Math.round(clamp(share, 0, 1) * STROKE_GRID));
      if (Math.hypot(x - points.at(-2), y - points.at(-1)) < LEAST_MOVE) continue;
      this.sheet.paint(this.stroke, points.push(x, y) - 2);
    }
    showImage(this.canvas, this.sheet.image);
    if (this.isOnServer) this.verdicts.verdict.ariaBusy = true;
    else this.judge();
  }

  start(source) {
    this.put({ source, strokes: [] }, true);
  }

  put(picture, prepares) {
    this.remember(picture, prepares);
    this.lay();
  }

  undo() {
    if (this.history.length < 2) return;
    this.history.pop();
    this.lay();
  }

  lay() {
    const { picture, prepares } = this.history.at(-1);
    const isNew = picture.source !== this.source;
    Object.assign(this, { stroke: null, source: picture.source });
    this.sheet.lay(picture, prepares);
    if (!this.isPicked) this.followed = null;
    if (isNew) this.erases = false;
    if (isNew && ["Black", "White"].includes(this.ink)) this.ink = this.sheet.isLight ? "Black" : "White";
    showImage(this.canvas, this.sheet.image);
    this.markTools();
    this.judge();
  }

  take(event, transfer) {
    if (!transfer?.files.length) return;
    event.preventDefault();
    this.photograph(transfer.files[0]);
  }

  async photograph(file, name) {
    this.verdicts.verdict.ariaBusy = true;
    try {
      this.start(await this.sheet.photograph(file, name));
    } catch (error) {
      this.verdicts.verdict.ariaBusy = Boolean(this.isJudging);
      this.tell(error.message);
    }
  }

  tell(message) {
    this.notice.textContent = message;
    if (message) this.notice.scrollIntoView({ block: "nearest" });
  }

  // One picture is in the network at a time, and the next is whatever the sheet holds by then.
  async judge() {
    this.isStale = this.verdicts.verdict.ariaBusy = true;
    if (this.isJudging) return;
    this.isJudging = true;
    while (this.isStale) {
      this.isStale = false;
      const [pixels, rate] = [(this.pixels = this.sheet.input()), this.challenges.current?.rate ?? this.data.rate];
      try {
        const result = await this.engine.run(pixels, rate, this.followed);
        if (result) this.show(result, pixels, rate);
        else this.isStale = this.root.isConnected; // another pad took the engine's turn
      } catch (error) {
        this.tell(error.message);
      }
    }
    this.isJudging = this.verdicts.verdict.ariaBusy = false;
  }

  show(result, pixels, rate) {
    this.result = result;
    this.verdicts.show(result, pixels, rate);
    this.challenges.check(result, pixels);
    // The rest waits for a frame, so a fast network never paints more often than the screen does.
    cancelAnimationFrame(this.frameRequest);
    this.frameRequest = requestAnimationFrame(() => {
      drawReason(this.verdicts.reason, this.data.reasons, pixels, result.layers.at(-1).gap);
      this.showChannels();
    });
  }

  // Until the visitor picks a channel, the most unusual one is followed anew after each stroke.
  follow(channel) {
    Object.assign(this, { followed: channel, isPicked: Boolean(channel) });
    if (this.result) this.showChannels();
  }

  showChannels() {
    const { layers } = this.result;
    const followed = this.followed ?? [0, tellingChannel(this.data.reasons, 0, layers[0].tncd, layers[0].cx)];
    if (!this.isJudging || this.stroke) this.followed = followed;
    this.mosaics.show(layers, followed);
    if (layers[followed[0]].channels[followed[1]].symbols) this.chain.show(this.result, followed, this.isPicked);
    else (this.followed = followed), this.judge(); // the server thins most maps of a large layer
  }

  // A link to the pad with these `codes`. The file keeps them after "#", and the dashboard in the query.
  address(codes) {
    const { query } = this.place;
    const params = new URLSearchParams({ ...query, view: "draw", ...codes });
    return query ? String(new URL(`inspect?${params}`, location.href)) : `${location.href.split("#")[0]}#${params}`;
  }

  forgetLink() {
    if (!this.link) return;
    if (this.place.query) return this.send("leave", true);
    history.replaceState(null, "", this.address({}));
    this.link = null;
  }

  // `place` is what can change while the same pad stays on screen.
  update(place, send) {
    const before = this.place;
    Object.assign(this, { place, send, isOnServer: Boolean(place.server) });
    this.engine = place.server ? serverEngine(place.server) : startEngine(place.engine);
    this.foot.replaceChildren(place.server ? `The verdict comes from the server, at the end of each stroke. ${place.engine.missing}` : "");
    if (place.canExplain) addButton(this.foot, "Why this score?", () => send("explain", Array.from(this.pixels, Math.round)), { class: "plain" });
    if (!before) this.open();
    if (this.data.isSlide) return place.step !== (before?.step ?? 0) && this.start(this.samples[place.step] ?? this.sheet.blank);

    const linked = new URLSearchParams(place.link ?? location.hash.slice(1));
    const link = linked.get("challenge") && `${linked.get("challenge")} ${linked.get("result")}`;
    if (link && link !== this.link) this.challenges.open(linked.get("challenge"), linked.get("result"));
    this.link = link;
  }

  open() {
    const { upload } = this.data;
    this.history = [{ picture: { source: this.samples[0], strokes: [] }, prepares: true }];
    this.lay();
    if (upload) this.photograph(new Blob([Uint8Array.from(atob(upload.file.split(",")[1]), (letter) => letter.charCodeAt(0))]), upload.name);
  }

  listen() {
    this.listeners?.abort();
    const { signal } = (this.listeners = new AbortController());
    document.addEventListener("paste", (event) => this.take(event, event.clipboardData), { signal });
    const undo = (event) => {
      const isTyping = event.composedPath()[0].matches?.("input:not([type=checkbox]), textarea");
      if (event.key === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey && !isTyping) this.undo();
    };
    document.addEventListener("keydown", undo, { signal });
  }
}

export default function ({ data: { place, ...data }, parentElement, setTriggerValue }) {
  const pad = [parentElement.pad, keptPad].find((each) => each?.data.key === data.key) ?? new Pad(parentElement, unpackArrays(data));
  if (parentElement.pad !== pad) {
    parentElement.pad?.listeners.abort();
    parentElement.pad?.root.remove();
    parentElement.pad = pad;
  }
  if (!data.isSlide) keptPad = pad;
  const isBack = pad.root.parentNode !== parentElement;
  if (isBack) parentElement.append(pad.root);
  pad.update(place, setTriggerValue);
  if (isBack) pad.judge();
  pad.listen();
  const { listeners } = pad;
  return () => listeners.abort();
}
