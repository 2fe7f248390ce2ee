// Scores over time beside the frame under the cursor. Pointer, arrow keys and Play move the cursor.

const LAYOUT = `
  <figure><canvas class="film" role="img"></canvas><canvas class="heat" aria-hidden="true"></canvas>
    <svg class="arrows" aria-hidden="true"><path class="outline"/><path class="usual"/><path class="fast"/></svg></figure>
  <div class="side">
    <div class="readout">
      <button type="button" class="all"></button><button type="button" class="alarms">Play flagged</button>
      <b class="frame"></b><span class="score"></span>
      <span class="tags"><span class="tag verdict"></span><span class="tag truth"></span></span>
    </div>
    <div class="chart">
      <div class="y"></div>
      <div class="plot" role="slider" tabindex="0" aria-label="Frame" aria-valuemin="1">
        <svg preserveAspectRatio="none" aria-hidden="true"></svg><i class="cursor"></i><i class="dot"></i>
      </div>
      <div class="x"></div>
    </div>
    <div class="legend">
      <span><i class="line"></i>Score</span><span class="limit"><i class="dashes"></i>Threshold</span>
      <span class="limit"><i class="bar"></i>Flagged</span><span class="known"><i class="band"></i>True anomaly</span>
      <label><input type="checkbox" name="heat" checked> Heat map</label>
      <label><input type="checkbox" name="arrows" checked> Motion</label>
    </div>
  </div>`;
const ARROW_HEAD = 0.014; // of the frame's width

function runs(flags) {
  const found = [];
  flags.forEach((flag, index) => {
    if (flag && flags[index - 1]) found.at(-1).length++;
    else if (flag) found.push({ start: index, length: 1 });
  });
  return found;
}

function ticks(span, count, low = 0) {
  const power = 10 ** Math.floor(Math.log10(span / count));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= span / count);
  const [first, last] = [Math.ceil(low / step), Math.floor((low + span) / step)];
  return Array.from({ length: last - first + 1 }, (_, i) => Number(((first + i) * step).toPrecision(6)));
}

function label(axis, values, side, share) {
  const tick = (value) => make("span", { style: `${side}:${100 * share(value)}%` }, value.toLocaleString("en"));
  axis.replaceChildren(...values.map(tick));
}

// Gives a function that draws one tile of a sprite over the whole canvas.
function projector(canvas, { sheet, columns, width, height }, onLoad) {
  const image = Object.assign(new Image(), { onload: onLoad, src: sheet });
  Object.assign(canvas, { width, height });
  return (tile) => {
    if (!image.naturalWidth) return;
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    context.drawImage(image, -(tile % columns) * width, -Math.floor(tile / columns) * height);
  };
}

// `lines` hold x and y of tail and tip, from 0 to 1, and whether the motion is too fast.
function drawArrows(svg, lines, { width, height }) {
  const arrow = ([x0, y0, x1, y1]) => {
    const [x, y, across, down] = [x1 * width, y1 * height, (x1 - x0) * width, (y1 - y0) * height];
    const [angle, head] = [Math.atan2(down, across), Math.min(ARROW_HEAD * width, Math.hypot(across, down) / 2)];
    const barb = (turn) => `${x - head * Math.cos(angle + turn)} ${y - head * Math.sin(angle + turn)}`;
    return `M${x - across} ${y - down}L${x} ${y}M${barb(0.5)}L${x} ${y}L${barb(-0.5)}`;
  };
  const [usual, fast] = [0, 1].map((kind) => lines.filter((line) => line[4] === kind).map(arrow).join(""));
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  for (const [name, d] of Object.entries({ outline: fast, usual, fast })) svg.querySelector(`.${name}`).setAttribute("d", d);
}

function draw(root, data, low, top) {
  const share = (score) => (score - low) / (top - low);
  const y = (score) => 100 * (1 - share(score));
  const levels = ticks(top - low, 5, low);
  const boxes = (flags, kind, from, height) =>
    runs(flags).map((run) => `<rect class="${kind}" x="${run.start}" width="${run.length}" y="${from}" height="${height}"/>`);
  const level = (score, kind) => `<path class="${kind}" d="M0 ${y(score)}H${data.scores.length}"/>`;
  const steps = data.scores.map((score, index) => `${index ? "V" : "M0 "}${y(score)}H${index + 1}`);
  const svg = root.querySelector(".plot svg");
  svg.setAttribute("viewBox", `0 0 ${data.scores.length} 100`);
  svg.innerHTML = [
    ...boxes(data.truth ?? [], "band", 0, 100),
    ...levels.map((score) => level(score, "grid")),
    ...boxes(data.flagged, "bar", 96.5, 3.5),
    data.threshold === null ? "" : level(data.threshold, "dashes"),
    `<path class="line" d="${steps.join("")}"/>`,
  ].join("");
  label(root.querySelector(".y"), levels, "bottom", share);
  const frames = [1, ...ticks(data.frames, 7).filter((frame) => frame > 1 && Number.isInteger(frame))];
  label(root.querySelector(".x"), frames, "left", (frame) => (frame - 0.5) / (data.scores.length * data.stride));
  root.querySelector(".known").hidden = !data.truth;
  for (const entry of root.querySelectorAll(".limit")) entry.hidden = data.threshold === null;
}

export default function ({ data, parentElement }) {
  const previous = parentElement.querySelector(".timeline");
  const content = JSON.stringify(data);
  if (previous?.content === content) return previous.pause;
  previous?.pause();
  previous?.remove();

  const root = add(parentElement, "div", { class: "timeline" });
  root.content = content;
  root.innerHTML = LAYOUT;
  for (const [name, colour] of Object.entries(data.colours)) root.style.setProperty(`--${name}`, colour);
  const parts = [".film", ".heat", ".arrows", ".plot", ".all", ".alarms"];
  const [canvas, heat, arrows, plot, button, alarms] = parts.map((part) => root.querySelector(part));
  const count = data.scores.length;
  const values = [...data.scores, data.threshold ?? data.scores[0]];
  const margin = 0.12 * (Math.max(...values) - Math.min(...values)) || 0.01;
  const [low, top] = [Math.max(0, Math.min(...values) - margin), Math.max(...values) + margin];
  draw(root, data, low, top);

  const [film, maps] = [data.film, data.film && data.maps];
  const showFrame = film && projector(canvas, film, () => show(stop));
  const showHeat = maps && projector(heat, maps.heat, () => show(stop));
  let stop = 0;
  let timer = null;

  function show(wanted) {
    stop = Math.min(Math.max(wanted, 0), count - 1);
    const first = stop * data.stride + 1;
    const last = Math.min(first + data.stride - 1, data.frames);
    const [from, to, all] = [first, last, data.frames].map((frame) => frame.toLocaleString("en"));
    const say = (part, text, alarming) => {
      root.querySelector(part).textContent = text;
      root.querySelector(part).classList.toggle("alarming", Boolean(alarming));
    };
    say(".frame", first === last ? `Frame ${from} of ${all}` : `Frames ${from} to ${to}`);
    say(".score", `score ${data.scores[stop].toPrecision(3)}`);
    const unflagged = data.threshold === null ? "no threshold" : "not flagged";
    say(".verdict", data.verdicts[stop] || unflagged, data.flagged[stop]);
    const truth = data.truth?.[stop] ? "true anomaly" : "truly normal";
    say(".truth", data.truth ? truth : "anomaly at unknown frames", data.truth?.[stop]);
    root.style.setProperty("--across", `${(100 * (stop + 0.5)) / count}%`);
    root.style.setProperty("--up", `${(100 * (data.scores[stop] - low)) / (top - low)}%`);
    root.classList.toggle("flagged", data.flagged[stop]);
    plot.ariaValueNow = first;
    plot.ariaValueText = [...root.querySelectorAll(".frame, .score, .tag")].map((part) => part.textContent).join(", ");
    canvas.ariaLabel = `Frame ${from} of ${data.name}`;
    if (film) showFrame(stop);
    if (!maps) return;
    showHeat(maps.tiles[stop]);
    drawArrows(arrows, maps.arrows[maps.tiles[stop]], film);
  }

  root.pause = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  function play(next) {
    root.pause();
    button.textContent = "Pause";
    timer = setInterval(() => show(next()), 1000 / Math.min(data.rate, 30));
  }
  button.onclick = () => (timer ? root.pause() : play(() => (stop + 1) % count));
  alarms.onclick = () => play(() => data.flagged.indexOf(true, data.flagged.includes(true, stop + 1) ? stop + 1 : 0));
  alarms.hidden = !film || !data.flagged.includes(true);
  for (const box of root.querySelectorAll("input")) {
    box.onchange = () => (root.querySelector(`.${box.name}`).style.display = box.checked ? "" : "none");
    box.parentElement.hidden = !maps;
  }
  plot.onpointermove = plot.onpointerdown = (event) => {
    const box = plot.getBoundingClientRect();
    root.pause();
    show(Math.floor((count * (event.clientX - box.left)) / box.width));
  };
  plot.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -count, End: count }[event.key];
    if (!move) return;
    event.preventDefault();
    root.pause();
    show(stop + move);
  };

  if (film) root.style.setProperty("--aspect", film.width / film.height);
  else root.querySelector("figure").remove();
  plot.ariaValueMax = data.frames;
  root.pause();
  show(data.scores.indexOf(Math.max(...data.scores)));
  return root.pause;
}
