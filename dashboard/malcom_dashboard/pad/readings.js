// What follows the pen: the verdicts, the prediction, every feature map, and one channel's chain.

const GAUGE = { median: 0.2, limit: 0.62, bins: 50 }; // where a gauge has the median normal score and the threshold
const GUESSES = 3;
const STEPS = { map: "Map, scan", signal: "→ Signal", symbols: "→ Symbols", string: "→ LZW phrases" };
const MOSAIC_TILE = 32; // a larger map is thinned out to about this side

const scoreInWords = (score) => (Math.abs(score) < 1000 ? shortNumber(score, 3) : Math.round(score).toLocaleString("en"));
const percent = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`; // rounded down, as words.percent is

class Verdicts {
  constructor(parent, data) {
    this.data = data;
    this.verdict = add(parent, "section", { class: "verdict", "data-role": "verdict", "aria-busy": true });
    this.given = add(add(this.verdict, "figure"), "canvas", { "data-role": "input", role: "img", "aria-label": "The picture as the network gets it" });
    add(this.given.parentElement, "figcaption", {}, "Network input");
    const words = add(this.verdict, "div", { role: "status" });
    [this.heading, this.claim, this.answer] = [add(words, "h2", {}, "Starting…"), add(words, "p", { class: "claim" }), add(words, "p", { class: "answer" })];
    this.reason = add(parent, "div", { class: "why" });

    const scores = add(parent, "section", { class: "scores" });
    const gauges = add(scores, "div", { class: "gauges" }, make("h3", {}, "Detectors ", (this.atRate = make("small"))));
    this.gauges = data.detectors.map((detector) => {
      const [bars, mark, said] = [make("path"), make("i"), make("b")];
      const track = make("div", { class: "track" }, make("svg", { viewBox: `0 0 ${GAUGE.bins} 1`, preserveAspectRatio: "none" }, bars), make("u"), mark);
      return { ...detector, bars, mark, said, row: add(gauges, "div", { "data-detector": detector.name }, make("span", {}, detector.title), track, said) };
    });
    const guesses = data.hasConfidence && add(scores, "div", { class: "guesses" }, make("h3", {}, "Prediction"));
    this.guesses = guesses ? data.classes.slice(0, GUESSES).map(() => add(guesses, "div", {}, make("span"), make("div", { class: "track" }, make("i")), make("b"))) : [];
  }

  // Far scores crowd towards the end, so that the mark still moves when a picture is very odd.
  layGauges(rate) {
    this.rate = rate;
    this.atRate.textContent = `among ${this.data.words.usual} scores${rate ? `, at ${Number((100 * rate).toPrecision(3))}% false alarms` : ""}`;
    for (const gauge of this.gauges) {
      const { normal } = gauge;
      const median = normal[normal.length >> 1];
      const limit = normal.at(-Math.max(1, Math.floor((rate ?? 0.05) * (normal.length + 1) + 1e-9)));
      gauge.place = (score) => {
        const beyond = (score - limit) / (Math.abs(limit - median) || 1);
        const reach = GAUGE.limit - GAUGE.median;
        return beyond > 0 ? 1 - (1 - GAUGE.limit) / (1 + beyond) : Math.max(0, GAUGE.limit + reach * beyond);
      };
      const counts = Array(GAUGE.bins).fill(0);
      for (const score of normal) counts[Math.floor(gauge.place(score) * GAUGE.bins)]++;
      const most = Math.max(...counts.slice(1), 1);
      gauge.bars.setAttribute("d", counts.map((count, bin) => `M${bin} 1h.8v${-Math.min(1, count / most)}h-.8z`).join(""));
      gauge.row.querySelector("u").style.left = rate ? `${100 * GAUGE.limit}%` : "100%";
    }
  }

  show({ verdicts, probabilities, prediction }, pixels, rate) {
    const { classes, frame, hasConfidence } = this.data;
    if (rate !== this.rate) this.layGauges(rate);
    const kindOf = ({ flagged }) => (flagged ? "ood" : rate ? "normal" : "scored");
    const { score, p, flagged } = verdicts.malcom;
    assign(this.verdict, { class: `verdict ${kindOf(verdicts.malcom)}`, "data-score": score, "data-p": p, "data-flagged": flagged });
    showImage(this.given, toImage(pixels, frame));
    this.heading.textContent = this.data.words[kindOf(verdicts.malcom)];
    const claim = rate ? [make("b", {}, `MALCOM ${flagged ? "flags it" : "lets it pass"}`), " with a score of "] : ["MALCOM scores it "];
    this.claim.replaceChildren(...claim, `${scoreInWords(score)}: more unusual than ${percent(1 - p)} of ${this.data.words.usual} images.`);
    const guess = make("b", {}, classes[prediction]);
    if (hasConfidence) this.answer.replaceChildren("The network says ", guess, `, ${percent(probabilities[prediction])} sure.`);
    else if (classes[prediction]) this.answer.replaceChildren("Its nearest class is ", guess, ".");

    for (const { name, row, mark, said, place } of this.gauges) {
      const [verdict, kind] = [verdicts[name], kindOf(verdicts[name])];
      assign(row, { class: kind, "data-score": verdict.score, title: `Score ${shortNumber(verdict.score, 4)}` });
      mark.style.left = `${100 * place(verdict.score)}%`;
      said.textContent = { ood: "flagged", normal: "passes", scored: shortNumber(verdict.score, 3) }[kind];
    }
    const likeliest = hasConfidence ? [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]) : [];
    this.guesses.forEach(({ children: [name, track, share] }, rank) => {
      name.textContent = name.title = classes[likeliest[rank]];
      track.firstChild.style.width = `${100 * probabilities[likeliest[rank]]}%`;
      share.textContent = percent(probabilities[likeliest[rank]]);
    });
  }
}

// A map's colours span at least its thresholds, so that a faint map looks faint.
function valueRange({ map, thresholds }) {
  let [low, high] = [thresholds[0], thresholds.at(-1)];
  for (let at = 0; at < map.length; at++) {
    if (map[at] < low) low = map[at];
    if (map[at] > high) high = map[at];
  }
  return [low, high > low ? high : low + 1];
}

class Mosaics {
  constructor(parent, data, pick) {
    this.data = data;
    this.colours = new Uint32Array(Uint8Array.from(data.mapColours.flatMap((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)).concat(255))).buffer);
    const section = add(parent, "section", { class: "maps" });
    add(section, "h3", {}, "Feature maps ", make("small", {}, "Pick one to follow. An orange corner marks an unusual tNCD."));
    const row = add(section, "div");
    this.layers = data.layers.map(({ name, low }, index) => {
      const [canvas, ring] = [make("canvas", { tabindex: 0, role: "img", "aria-label": `The maps of layer ${name}. Arrow keys pick a channel.` }), make("i")];
      const [count, columns] = [low.length, Math.ceil(Math.sqrt(low.length))];
      const layer = { canvas, ring, columns, rows: Math.ceil(count / columns) };
      add(row, "figure", {}, make("div", {}, canvas, ring), make("figcaption", { title: name }, name, make("span", {}, ` · ${count}`)));
      canvas.onclick = ({ offsetX, offsetY }) => {
        const channel = Math.floor((offsetY / canvas.clientHeight) * layer.rows) * columns + Math.floor((offsetX / canvas.clientWidth) * columns);
        if (channel < count) pick(index, channel);
      };
      canvas.onkeydown = (event) => {
        const step = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: columns, ArrowUp: -columns }[event.key];
        if (!step) return;
        event.preventDefault();
        pick(index, this.followed?.[0] === index ? clamp(this.followed[1] + step, 0, count - 1) : 0);
      };
      return layer;
    });
  }

  show(layers, followed) {
    this.followed = followed;
    layers.forEach((layer, index) => {
      const { canvas, ring, columns, rows } = this.layers[index];
      showImage(canvas, this.mosaic(layer, this.data.layers[index], columns, rows));
      const [left, top] = [(followed[1] % columns) / columns, Math.floor(followed[1] / columns) / rows];
      ring.hidden = index !== followed[0];
      ring.style.cssText = `left:${100 * left}%;top:${100 * top}%;width:${100 / columns}%;height:${100 / rows}%`;
    });
  }

  mosaic({ channels, height, width, tncd }, usual, columns, rows) {
    const zoom = Math.min(1, MOSAIC_TILE / Math.max(height, width)) * Math.max(1, Math.floor(MOSAIC_TILE / 2 / Math.max(height, width)));
    const [wide, high] = [width, height].map((side) => Math.ceil(side * zoom));
    const image = new ImageData(columns * (wide + 1), rows * (high + 1));
    const [cells, { colours }] = [new Uint32Array(image.data.buffer), this];
    const [corner, orange] = [Math.ceil(wide / 3), 0xff3c64e8];
    channels.forEach((channel, index) => {
      const first = Math.floor(index / columns) * (high + 1) * image.width + (index % columns) * (wide + 1);
      const [[low, top], { map, step = 1 }] = [valueRange(channel), channel];
      const shades = (colours.length - 1) / (top - low);
      const isOdd = tncd[index] < usual.low[index] || tncd[index] > usual.high[index];
      for (let y = 0; y < high; y++)
        for (let x = 0, line = Math.floor(y / zoom / step) * Math.ceil(width / step); x < wide; x++) {
          const shade = colours[Math.round((map[line + Math.floor(x / zoom / step)] - low) * shades)];
          cells[first + y * image.width + x] = isOdd && wide - x + y <= corner ? orange : shade;
        }
    });
    return image;
  }
}

// The chain of Inspect's "Step by step", for the picture alone.
class Chain {
  constructor(parent, data, repick) {
    this.data = data;
    const section = add(parent, "section", { class: "chain" });
    const bar = add(section, "div", { class: "bar" });
    this.heading = add(bar, "h3");
    this.repicker = addButton(bar, "Follow the most unusual", repick, { class: "plain", hidden: "" });
    const row = add(section, "div", { class: "steps" });
    this.panels = COLUMNS.filter(({ kind }) => kind in STEPS).map(({ kind, paint, caption }) => {
      const [base, top] = [make("canvas"), make("canvas", { role: "img", "aria-label": caption })];
      const panel = { paint, base, top, element: make("div", { class: "panel" }, base, top) };
      add(row, "figure", { class: kind, title: caption }, make("figcaption", {}, STEPS[kind]), panel.element);
      top.onpointermove = (event) => this.light(panel.drawn?.at(event.offsetX, event.offsetY));
      top.onpointerleave = () => this.light(undefined);
      return panel;
    });
    this.sum = add(section, "p", { class: "sum", "data-role": "tncd" });
    // Sizes are read here, so that a stroke forces no layout.
    new ResizeObserver(() => {
      for (const panel of this.panels) panel.size = panel.element.getBoundingClientRect();
      if (this.row) this.paint();
    }).observe(row);
  }

  show({ layers, levels }, [index, channel], isPicked) {
    const { name, height, width, order, channels, cx, cy, cxy, cyx, tncd } = layers[index];
    const { map, symbols, thresholds } = channels[channel];
    const starts = [...lzwPhrases(symbols, levels).map(({ start }) => start), symbols.length];
    this.row = { signal: Float32Array.from(order, (cell) => map[cell]), symbols, ...phrasesFrom(starts), colour: this.data.colour };
    const [low, high] = valueRange(channels[channel]);
    const { mapColours, symbolColours } = this.data;
    const whole = { first: 0, last: order.length, box: { x: 0, y: 0, width, height }, shows: () => true, showsPath: true };
    this.view = { ...whole, ...scanOf(order), height, width, low, high, thresholds: [...thresholds], mapColours, symbolColours };
    this.paint();

    const [x, y, xy, yx, usual] = [cx[channel], cy[channel], cxy[channel], cyx[channel], this.data.layers[index]];
    this.heading.replaceChildren(`Layer ${name}, channel ${channel} `, make("small", {}, isPicked ? "" : "step by step"));
    this.repicker.hidden = !isPicked;
    this.sum.replaceChildren(
      make("b", {}, `${x.toLocaleString("en")} phrases`),
      `, or ${yx - y} if read after the reference. The reference has ${y.toLocaleString("en")}, or ${xy - x} after this one. `,
      make("b", { class: "whole" }, `tNCD = ${Math.max(yx - y, xy - x)} / ${Math.max(x, y)} = ${tncd[channel].toFixed(3)}`),
      `, usually ${usual.low[channel].toFixed(2)} to ${usual.high[channel].toFixed(2)}.`,
    );
  }

  paint() {
    for (const panel of this.panels)
      if (panel.size?.width && panel.size.height) panel.drawn = panel.paint(penFor(panel.base, panel.size), panel.size.width, panel.size.height, this.row, this.view);
  }

  light(position) {
    for (const { top, size, drawn } of this.panels) {
      const pen = drawn && penFor(top, size);
      if (position !== undefined) drawn?.light(pen, position);
    }
  }
}
