// An image, its verdicts and a few of its channels, at each strength of a corruption.

const DASHES = { dash: "6 4", dot: "2 3", dashdot: "7 3 2 3", longdash: "11 4" };
const STRING_ROWS = 4;
const SHORTEST_ROW = 64;

const pen = (detector) => ({ fill: "none", stroke: detector.colour, "stroke-width": 2, "stroke-dasharray": DASHES[detector.dash] });

function pValuePlot(box, { detectors, steps, rate, floor, unit, names }) {
  const decades = [1, 0.1, 0.01, 0.001, 0.0001].filter((p) => p >= floor).map((p) => [Math.log10(p), `${p}`]);
  const ticks = steps.map((step, i) => [i, step.tick]).filter(([i]) => box.clientWidth > 400 || i % 2 === 0);
  const { svg, x, y, left, right, top, bottom } = axes(
    box,
    240,
    { range: [0, steps.length - 1], title: unit, ticks },
    { range: [Math.log10(Math.min(floor, rate ?? 1)) - 0.15, 0], title: rate ? "p-value" : "Share of test images", ticks: decades },
    "Each detector's p-value against strength",
  );
  const height = (p) => y(Math.log10(p));
  const cursor = make("line", { class: "guide", y1: top, y2: bottom });
  const lines = detectors.map((detector) =>
    make("g", {}, make("path", { ...pen(detector), d: polyline(steps.map((_, i) => x(i)), detector.p.map(height)) }), make("circle", { r: 4, fill: detector.colour })),
  );
  if (rate) svg.append(make("rect", { x: left, y: height(rate), width: right - left, height: bottom - height(rate), fill: "#e8643c", opacity: 0.1 }));
  svg.append(cursor, ...lines, rate ? make("text", { class: "strong", x: left + 6, y: bottom - 6 }, names.ood) : "");
  return {
    lines,
    show(index) {
      assign(cursor, { x1: x(index), x2: x(index) });
      lines.forEach((line, i) => assign(line.lastChild, { cx: x(index), cy: height(detectors[i].p[index]) }));
    },
  };
}

// The legend of the plot, and the verdicts at this strength. Pointing at one picks out its line.
function verdictList(list, { detectors, rate, names }, lines) {
  const single = (chosen) => lines.forEach((line, i) => assign(line, { opacity: chosen === null || chosen === i ? 1 : 0.15 }));
  const items = detectors.map((detector, i) => {
    const sample = make("svg", { width: 22, height: 6 }, make("path", { ...pen(detector), d: "M0,3H22" }));
    const item = make("li", { "data-detector": detector.name }, sample, make("span", {}, detector.title), make("small"), make("b"));
    item.onmouseenter = () => single(i);
    item.onmouseleave = () => single(null);
    return item;
  });
  list.append(...items);
  return (index) =>
    items.forEach(({ children: [, , p, verdict] }, i) => {
      const flagged = detectors[i].p[index] <= rate;
      p.textContent = detectors[i].shown[index];
      if (rate) assign(verdict, { class: flagged ? "ood" : "normal" }).textContent = flagged ? names.ood : names.normal;
    });
}

// Wrapped like text, with a gap wherever LZW starts a new phrase.
function stringPicture(symbols, starts, colours) {
  const rows = Math.min(STRING_ROWS, Math.ceil(symbols.length / SHORTEST_ROW));
  const perRow = Math.ceil(symbols.length / rows);
  const corner = (i) => `M${i % perRow},${(STRING_ROWS - rows) / 2 + Math.floor(i / perRow) + 0.08}`;
  const paths = colours.map(() => "");
  symbols.forEach((symbol, i) => (paths[symbol] += `${corner(i)}h1v.84h-1z`));
  const cuts = starts.map((i) => `${corner(i)}v.84`).join("");
  return make(
    "svg",
    { viewBox: `0 0 ${perRow} ${STRING_ROWS}`, preserveAspectRatio: "none", "shape-rendering": "crispEdges", role: "img", "aria-label": `${starts.length} phrases` },
    ...paths.map((d, symbol) => make("path", { d, fill: colours[symbol] })),
    make("path", { d: cuts, stroke: "var(--st-background-color)", "vector-effect": "non-scaling-stroke" }),
  );
}

function trackRow(track, index, colours) {
  const step = track.steps[index];
  const number = (text, i) => make("td", { class: "number" }, make("b", {}, text), make("small", {}, index ? `was ${track.steps[0].numbers[i]}` : "\u00a0"));
  return make(
    "tr",
    {},
    make("th", { scope: "row", title: track.layer }, track.layer, make("small", {}, `channel ${track.channel}`)),
    make("td", {}, make("img", { src: step.map, alt: "The feature map" })),
    make("td", {}, make("img", { src: step.symbols, alt: "The map as symbols" })),
    make("td", {}, stringPicture(step.string, step.starts, colours)),
    ...step.numbers.map(number),
  );
}

function drawWhatIf(body, data, live) {
  // Heat is off at first, since it would hide what the corruption does to the picture.
  const figure = heatFigure(data.legend, (place) => live.pick(place), false);
  const [guess, box, list, rows] = [make("p"), make("div"), make("ul", { class: "says" }), make("tbody")];
  const reason = make("p", { class: "looks", "data-role": "reason" });
  const column = (title, style) => make("th", { scope: "col", style }, title);
  const head = make(
    "tr",
    {},
    column("Channel", "width:5.6rem"),
    column("Map", "width:58px"),
    column("Symbols", "width:58px"),
    column(data.stringTitle),
    ...["GAP", "C(x)", "tNCD"].map((title) => make("th", { scope: "col", class: "number" }, title)),
  );
  body.parentElement.style.setProperty("--output", `${0.56 * Math.max(...data.steps.map((step) => step.label.length))}em`);
  body.replaceChildren(
    make(
      "div",
      { class: "stage" },
      make("figure", { class: "subject" }, make("h4", {}, "The image"), figure.node, guess, reason),
      make("figure", {}, make("h4", {}, "Which detector notices, and when"), box, make("figcaption", {}, data.captions.plot)),
      make("figure", {}, make("h4", {}, data.rate ? "Verdicts and p-values" : "Scores"), list),
    ),
    make("div", { class: "note" }, data.captions.tracks),
    make("table", { class: "tracks" }, make("thead", {}, head), rows),
  );
  const plot = pValuePlot(box, data);
  const showVerdicts = verdictList(list, data, plot.lines);
  return (index) => {
    const step = data.steps[index];
    figure.show(step.frame);
    figure.mark(live.box);
    // A picked place is shown below the scene, and must stay in sight of the slider.
    for (const part of [...body.children].slice(1)) part.hidden = Boolean(live.box);
    const name = make("b", {}, step.guess);
    if (step.confidence) guess.replaceChildren("Taken for ", name, `, ${step.confidence} sure`);
    else guess.replaceChildren(step.guess && "Nearest class: ", name);
    reason.textContent = step.reason;
    plot.show(index);
    showVerdicts(index);
    rows.replaceChildren(...data.tracks.map((track) => trackRow(track, index, data.symbolColours)));
  };
}

export default (component) => {
  const { data, parentElement, setTriggerValue } = component;
  // The scene outlasts this call, and reads here what changes from one call to the next.
  const live = Object.assign((parentElement.live ??= {}), { box: data.box, pick: (place) => setTriggerValue("place", place) });
  return stepped({ ...component, data: { ...data, box: null } }, (body) => drawWhatIf(body, data, live));
};
