// Scores over time beside the frame under the cursor. Pointer, arrow keys and Play move the cursor.

const LAYOUT = `
  <figure><canvas role="img"></canvas></figure>
  <div class="side">
    <div class="readout">
      <button type="button"></button><b class="frame"></b><span class="score"></span>
      <span class="tag verdict"></span><span class="tag truth"></span>
    </div>
    <div class="chart">
      <div class="y"></div>
      <div class="plot" role="slider" tabindex="0" aria-label="Frame" aria-valuemin="1">
        <svg preserveAspectRatio="none" aria-hidden="true"></svg><i class="cursor"></i><i class="dot"></i>
      </div>
      <div class="x"></div>
    </div>
    <div class="legend">
      <span><i class="line"></i>Score</span><span><i class="dashes"></i>Threshold</span>
      <span><i class="bar"></i>Flagged</span><span class="known"><i class="band"></i>True anomaly</span>
    </div>
  </div>`;
const USUAL_RATE = 10;

function runs(flags) {
  const found = [];
  flags.forEach((flag, index) => {
    if (flag && flags[index - 1]) found.at(-1).length++;
    else if (flag) found.push({ start: index, length: 1 });
  });
  return found;
}

function ticks(top, count) {
  const power = 10 ** Math.floor(Math.log10(top / count));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= top / count);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => Number((i * step).toPrecision(6)));
}

function label(axis, values, side, share) {
  const tick = (value) => make("span", { style: `${side}:${100 * share(value)}%` }, value.toLocaleString("en"));
  axis.replaceChildren(...values.map(tick));
}

function draw(root, data, top) {
  const y = (score) => 100 * (1 - score / top);
  const boxes = (flags, kind, from, height) =>
    runs(flags).map((run) => `<rect class="${kind}" x="${run.start}" width="${run.length}" y="${from}" height="${height}"/>`);
  const level = (score, kind) => `<path class="${kind}" d="M0 ${y(score)}H${data.scores.length}"/>`;
  const steps = data.scores.map((score, index) => `${index ? "V" : "M0 "}${y(score)}H${index + 1}`);
  const svg = root.querySelector("svg");
  svg.setAttribute("viewBox", `0 0 ${data.scores.length} 100`);
  svg.innerHTML = [
    ...boxes(data.truth ?? [], "band", 0, 100),
    ...ticks(top, 5).map((score) => level(score, "grid")),
    ...boxes(data.flagged, "bar", 96.5, 3.5),
    level(data.threshold, "dashes"),
    `<path class="line" d="${steps.join("")}"/>`,
  ].join("");
  label(root.querySelector(".y"), ticks(top, 5), "bottom", (score) => score / top);
  const frames = [1, ...ticks(data.frames, 7).filter((frame) => frame > 1 && Number.isInteger(frame))];
  label(root.querySelector(".x"), frames, "left", (frame) => (frame - 0.5) / (data.scores.length * data.stride));
  root.querySelector(".known").hidden = !data.truth;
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
  root.style.setProperty("--score", data.colours.score);
  root.style.setProperty("--anomaly", data.colours.anomaly);
  const [canvas, plot, button] = ["canvas", ".plot", "button"].map((part) => root.querySelector(part));
  const count = data.scores.length;
  const top = 1.12 * Math.max(data.threshold, ...data.scores, 1e-6);
  draw(root, data, top);

  const film = data.film;
  const sheet = new Image();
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
    say(".verdict", data.flagged[stop] ? "flagged" : "not flagged", data.flagged[stop]);
    const truth = data.truth?.[stop] ? "true anomaly" : "truly normal";
    say(".truth", data.truth ? truth : "anomaly at unknown frames", data.truth?.[stop]);
    root.style.setProperty("--across", `${(100 * (stop + 0.5)) / count}%`);
    root.style.setProperty("--up", `${(100 * data.scores[stop]) / top}%`);
    root.classList.toggle("flagged", data.flagged[stop]);
    plot.ariaValueNow = first;
    plot.ariaValueText = [...root.querySelectorAll(".readout :not(button)")].map((part) => part.textContent).join(", ");
    canvas.ariaLabel = `Frame ${from} of ${data.name}`;
    if (film && sheet.naturalWidth) {
      const [left, upper] = [(stop % film.columns) * film.width, Math.floor(stop / film.columns) * film.height];
      canvas.getContext("2d").drawImage(sheet, left, upper, film.width, film.height, 0, 0, film.width, film.height);
    }
  }

  root.pause = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  button.onclick = () => {
    if (timer) return root.pause();
    button.textContent = "Pause";
    timer = setInterval(() => show((stop + 1) % count), 1000 / Math.min(film?.rate ?? USUAL_RATE, 30));
  };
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

  if (film) {
    Object.assign(canvas, { width: film.width, height: film.height });
    sheet.onload = () => show(stop);
    sheet.src = film.sheet;
  } else root.querySelector("figure").remove();
  plot.ariaValueMax = data.frames;
  root.pause();
  show(data.scores.indexOf(Math.max(...data.scores)));
  return root.pause;
}
