// A slide: frames that a slider moves through, and the way from lesson to lesson.
// Next plays to each of the slide's stops, then answers its question, then turns the page. Back undoes each step.
// All markup comes from markup.py, which escapes text.

const SKELETON = `
  <article class="slide">
    <header><h2></h2><p class="lead"></p></header>
    <div class="fields"></div>
    <div class="stage"></div>
    <div class="control"></div>
    <p class="finding" aria-live="polite"></p>
    <div class="question" role="group" aria-label="Predict, then try" aria-live="polite"></div>
    <nav aria-label="Lessons">
      <button class="back"><span aria-hidden="true">←</span> Back</button>
      <div class="steps"></div>
      <button class="present" aria-label="Full screen" title="Full screen">
        <svg viewBox="0 0 20 20"><path d="M2 7V2h5M13 2h5v5M18 13v5h-5M7 18H2v-5"/></svg>
      </button>
      <button class="next">Next <span aria-hidden="true">→</span></button>
    </nav>
  </article>`;
const TURNS = { ArrowRight: 1, PageDown: 1, ArrowLeft: -1, PageUp: -1 };
const TYPING = "textarea, select, [contenteditable], input:not([type=range], [type=radio], [type=checkbox])";
const OWNS_ARROWS = "input, [role=slider], [role=option], [role=separator]";
const CLOSED_LIST = "[role=combobox]:not([aria-expanded=true])";
const SETTLE_MS = 250;
const STEP_MS = 1800; // the longest that one step plays
const MIN_HEIGHT = 600;

// Changes what differs and keeps the rest, so that CSS can carry a mark from one frame to the next.
function morph(target, source) {
  const wanted = [...source.childNodes];
  while (target.childNodes.length > wanted.length) target.lastChild.remove();
  wanted.forEach((node, index) => {
    const old = target.childNodes[index];
    if (!old) target.append(node);
    else if (old.nodeName !== node.nodeName || !node.attributes) old.replaceWith(node);
    else if (!old.isEqualNode(node)) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      morph(old, node);
    }
  });
}

function fill(target, markup) {
  morph(target, Object.assign(make("template"), { innerHTML: markup }).content);
}

class Deck {
  constructor(parent) {
    this.root = add(parent, "div", { class: "deck" });
    this.root.innerHTML = SKELETON;
    this.unanswered = [];
    this.find(".back").onclick = () => this.step(-1);
    this.find(".next").onclick = () => this.step(1);
    this.find(".present").onclick = () =>
      document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen();
    this.find(".present").hidden = !document.fullscreenEnabled;
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  // The visitor may be ahead of the server: an answer to an earlier request must not take them back.
  update(data, send) {
    const before = this.data;
    const view = JSON.stringify([data.lesson, data.frame, data.texts]);
    const answered = this.unanswered.findLastIndex(
      (asked) =>
        asked.lesson === data.lesson &&
        asked.frame === data.frame &&
        Object.entries(data.texts).every(([name, text]) => (asked.texts[name] ?? text) === text),
    );
    const fromElsewhere = answered < 0 && view !== this.view;
    this.unanswered.splice(0, fromElsewhere ? Infinity : answered + 1);
    Object.assign(this, { data, send, view });
    if (!this.unanswered.length) this.wanted = data.lesson;

    const isNew = data.lesson !== before?.lesson;
    if (isNew) this.open(Boolean(before));
    if (isNew || fromElsewhere || JSON.stringify(data.frames) !== JSON.stringify(before.frames)) {
      this.texts = data.texts;
      this.ask();
      this.draw(data.frame);
      if (isNew && data.lesson === this.backTo) this.tryOut(null);
    }
    if (data.lesson === this.wanted) this.backTo = null;
    fill(this.find(".lead"), data.lead);
    this.markSteps();
    this.showPad();
  }

  get texts() {
    return Object.fromEntries(this.inputs.map(({ name, value }) => [name, value.toWellFormed()]));
  }

  set texts(texts) {
    for (const input of this.inputs) input.value = texts[input.name];
  }

  open(isTurned) {
    const { lesson, lessons, fields } = this.data;
    clearTimeout(this.settling);
    this.root.dataset.lesson = lesson;
    this.find("h2").textContent = new Map(lessons).get(lesson);
    for (const part of [".stage", ".fields"]) this.find(part).replaceChildren();
    this.inputs = fields.map(({ name, label }) => {
      const box = add(this.find(".fields"), "label", {}, make("span", {}, label));
      const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: false };
      const input = add(box, "input", { name, maxlength: MAX_LENGTH, ...plain });
      input.oninput = () => {
        this.ask();
        this.draw(this.data.pace ? null : this.frame);
      };
      input.onchange = () => this.reportFrame(); // once for the whole text, so that Back undoes it in one step
      input.onkeydown = (event) => {
        event.stopPropagation(); // Streamlit's one-letter shortcuts cannot see that this is a text box
        if (["Enter", "Escape"].includes(event.key) && !event.isComposing) input.blur();
      };
      return input;
    });
    this.hint = fields.length ? add(this.find(".fields"), "small", { role: "status" }) : null;
    if (isTurned && isPhone()) this.root.scrollIntoView();
    if (this.find(".steps button")) return;
    lessons.forEach(([id, title], index) => {
      const step = add(this.find(".steps"), "button", { title, "aria-label": `${index + 1}. ${title}` }, index + 1);
      step.onclick = () => this.go(id);
    });
  }

  // A frame that the slide does not have means its start.
  draw(frame) {
    const { stage, frames, start, stops, hint } = this.data.typed ? typedSlide(this.data, this.texts) : this.data;
    this.frames = frames;
    this.stops = [...new Set([this.data.start, ...(stops ?? frames.keys())])];
    // The answer's own frame comes with the answer.
    if (this.stops.length > 1 && !this.inputs.length && this.stops.at(-1) === this.data.question.frame) this.stops.pop();
    this.pause();
    fill(this.find(".stage"), stage);
    this.drawControl();
    if (this.hint) this.hint.textContent = hint;
    this.show(frames[frame] ? frame : start);
  }

  ask() {
    const { ask, choices } = this.data.question;
    this.beforeAnswer = null;
    const buttons = choices.map((choice, index) => Object.assign(make("button", {}, choice), { onclick: () => this.tryOut(index) }));
    this.find(".question").replaceChildren(make("p", {}, make("b", {}, "Predict. "), ask), make("div", {}, ...buttons));
  }

  // `choice` is null if nobody chose.
  tryOut(choice) {
    const { choices, right, answer, frame, texts } = this.data.question;
    this.beforeAnswer = this.texts;
    this.texts = texts;
    this.draw(frame);
    this.reportSoon();
    const kind = choice === null ? null : choice === right ? "right" : "wrong";
    const verdict = make("b", { class: kind }, `${choice === right ? "Right" : "The answer is"}: ${choices[right]}. `);
    const again = Object.assign(make("button", {}, "Ask again"), { onclick: () => this.askAgain() });
    const hadFocus = this.find(".question :focus-visible");
    this.find(".question").replaceChildren(make("p", {}, verdict, Object.assign(make("span"), { innerHTML: answer })), make("div", {}, again));
    if (hadFocus) again.focus();
  }

  askAgain() {
    const hadFocus = this.find(".question :focus-visible");
    this.texts = this.beforeAnswer;
    this.ask();
    this.draw(null);
    this.reportSoon();
    if (hadFocus) this.find(".question button").focus();
  }

  drawControl() {
    const [{ control, pace }, frames] = [this.data, this.frames];
    const row = this.find(".control");
    row.replaceChildren();
    Object.assign(row, { role: pace ? null : "radiogroup", ariaLabel: pace ? null : control });
    if (pace) add(row, "button", { class: "play", "aria-label": "Play" }).onclick = () => this.toggle();
    add(row, "span", { class: "name" }, control);
    if (pace) {
      add(row, "input", { type: "range", max: frames.length - 1, "aria-label": control });
      add(row, "output", { "aria-hidden": true });
      row.style.setProperty("--longest", Math.max(...frames.map(({ setting }) => setting.length)));
    } else {
      for (const [value, { setting }] of frames.entries())
        add(row, "label", { class: "choice" }, make("input", { type: "radio", name: "frame", value }), setting);
    }
    row.oninput = (event) => {
      this.pause();
      this.show(Number(event.target.value));
      this.reportSoon();
    };
    // After the mouse has used the control, the arrow keys of a clicker should step through the lesson again.
    row.onpointerup = () => setTimeout(() => row.querySelector("input:focus")?.blur());
  }

  show(index) {
    const { setting, finding, slots } = this.frames[index];
    this.frame = this.root.dataset.frame = index;
    for (const [name, markup] of Object.entries(slots)) fill(this.find(`[data-slot="${name}"]`), markup);
    fill(this.find(".finding"), finding);
    this.reveal(".tape", ".newest, .ahead, span:last-of-type");
    this.reveal(".dictionary", ".learned, .used");
    const slider = this.find("[type=range]");
    if (slider) {
      Object.assign(slider, { value: index, ariaValueText: setting });
      slider.style.setProperty("--done", `${(100 * index) / (slider.max || 1)}%`);
      this.find("output").textContent = setting;
    } else this.find(`[type=radio][value="${index}"]`).checked = true;
    this.markSteps();
    this.showPad();
  }

  showPad() {
    this.closePad?.();
    const [{ pad, place }, box] = [this.data, this.find(".drawing")];
    if (!pad) return;
    if (!box.shadowRoot) add(box.attachShadow({ mode: "open" }), "style", {}, PAD.style);
    this.closePad = PAD.mount({ data: { ...pad, place: { ...place, step: this.frame } }, parentElement: box.shadowRoot });
  }

  // Scrolls a box that is too small for its content to the first of `marks` that it holds. The page stays put.
  reveal(selector, marks) {
    const box = this.find(selector);
    const mark = marks.split(",").map((each) => box?.querySelector(each)).find(Boolean);
    if (!mark) return;
    const [outer, inner] = [box, mark].map((each) => each.getBoundingClientRect());
    box.scrollBy(inner.x - outer.x + (inner.width - outer.width) / 2, inner.y - outer.y + (inner.height - outer.height) / 2);
  }

  toggle() {
    const last = this.frames.length - 1;
    if (this.player) return this.rest(this.frame);
    if (this.frame === last) this.show(0);
    this.play(last, this.data.pace);
  }

  play(goal, pace) {
    clearTimeout(this.settling);
    this.find(".play").ariaLabel = "Pause";
    this.player = setInterval(() => {
      const next = this.frame + Math.sign(goal - this.frame);
      if (next === goal) this.rest(goal);
      else this.show(next);
    }, pace);
  }

  // Plays one step. The next press counts from its `goal`, however far it has come.
  playTo(goal) {
    const distance = Math.abs(goal - this.frame);
    if (distance < 2 || !this.data.pace || matchMedia("(prefers-reduced-motion)").matches) return this.rest(goal);
    this.goal = goal;
    this.show(this.frame + Math.sign(goal - this.frame));
    this.play(goal, Math.min(this.data.pace, STEP_MS / distance));
  }

  rest(frame) {
    this.pause();
    this.show(frame);
    this.reportSoon();
  }

  finish() {
    if (Number.isInteger(this.goal)) this.show(this.goal);
    this.pause();
  }

  pause() {
    this.player = clearInterval(this.player);
    this.goal = null;
    this.find(".play")?.setAttribute("aria-label", "Play");
  }

  // The place among the stops, after the last of which comes the answer. The slider can leave it between two.
  get place() {
    if (this.beforeAnswer) return this.stops.length;
    const frame = this.goal ?? this.frame;
    if (this.stops.includes(frame)) return this.stops.indexOf(frame);
    return Math.max(0, this.stops.findLastIndex((stop) => stop < frame)) + 0.5;
  }

  step(by) {
    const ids = this.data.lessons.map(([id]) => id);
    const [shown, wanted] = [this.data.lesson, this.wanted].map((id) => ids.indexOf(id));
    // While a lesson is being computed, a press can call it off, but cannot skip it.
    if (wanted !== shown) return Math.sign(wanted - shown) !== by && this.go(ids[shown]);
    this.finish();
    const [place, from] = [by > 0 ? Math.floor(this.place) + 1 : Math.ceil(this.place) - 1, this.frame];
    if (place < 0 || place > this.stops.length) return ids[shown + by] && this.go(ids[shown + by], by < 0);
    if (this.beforeAnswer) {
      this.askAgain();
      return this.rest(this.stops.at(-1));
    }
    if (by < 0) return this.rest(this.stops[place]);
    if (place < this.stops.length) return this.playTo(this.stops[place]);
    this.tryOut(null);
    const goal = this.frame;
    this.show(this.inputs.length ? 0 : from); // the answer's own texts are read from their start
    this.playTo(goal);
  }

  go(lesson, toItsEnd = false) {
    if (lesson === this.wanted) return;
    this.finish();
    Object.assign(this, { wanted: lesson, backTo: toItsEnd ? lesson : null });
    this.report({ lesson, frame: null, texts: this.beforeAnswer ?? this.texts });
    this.markSteps();
  }

  markSteps() {
    const { lesson, lessons } = this.data;
    const place = lessons.findIndex(([id]) => id === this.wanted);
    [...this.find(".steps").children].forEach((step, index) => (step.ariaCurrent = index === place ? "step" : null));
    this.find(".back").ariaDisabled = place === 0 && this.place === 0;
    this.find(".next").ariaDisabled = place === lessons.length - 1 && Boolean(this.beforeAnswer);
    this.find(".next").style.setProperty("--played", `${(100 * this.place) / this.stops.length}%`);
    this.root.ariaBusy = this.wanted !== lesson;
  }

  reportSoon() {
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.reportFrame(), SETTLE_MS);
  }

  reportFrame() {
    const { lesson } = this.data;
    if (this.wanted === lesson && this.root.isConnected) this.report({ lesson, frame: this.frame, texts: this.texts });
  }

  report(view) {
    clearTimeout(this.settling);
    this.unanswered.push(view);
    this.send("view", view);
  }

  onKey(event) {
    const [target] = event.composedPath();
    if (!TURNS[event.key] || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    // After a choice in the sidebar its list keeps the focus, and would swallow the clicker's keys.
    if (target.matches?.(CLOSED_LIST)) {
      event.stopPropagation();
      target.blur();
    } else if (event.key.startsWith("Page") && this.inputs.includes(target)) target.blur();
    else if (target.matches?.(TYPING) || (event.key.startsWith("Arrow") && target.matches?.(OWNS_ARROWS))) return;
    event.preventDefault();
    this.step(TURNS[event.key]);
  }

  // The elements around the component, one of which scrolls the page.
  ancestors(element = this.root.getRootNode().host) {
    return element ? [element, ...this.ancestors(element.parentElement)] : [];
  }

  fitWindow() {
    const scrolled = this.ancestors().reduce((sum, { scrollTop }) => sum + scrollTop, 0);
    const room = innerHeight - this.root.getBoundingClientRect().top - scrolled - 14;
    this.root.style.height = isPhone() ? "" : `${Math.max(MIN_HEIGHT, room)}px`;
  }

  listen() {
    this.listeners?.abort();
    const { signal } = (this.listeners = new AbortController());
    document.addEventListener("keydown", (event) => this.onKey(event), { signal, capture: true });
    addEventListener("resize", () => this.fitWindow(), { signal });
    // Folding the sidebar, or a message above the slide, changes the room too.
    const watcher = new ResizeObserver(() => requestAnimationFrame(() => this.fitWindow()));
    for (const element of this.ancestors()) watcher.observe(element);
    signal.onabort = () => watcher.disconnect();
    this.fitWindow();
  }

  close() {
    this.listeners.abort();
    this.finish();
    this.closePad?.();
    clearTimeout(this.settling);
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const deck = (parentElement.deck ??= new Deck(parentElement));
  deck.update(data, setTriggerValue);
  deck.listen();
  return () => deck.close();
}
