// The histograms, the ROC curve and the confusion table, at each false-alarm rate.

const PANEL_HEIGHT = 200;

const capital = (text) => text[0].toUpperCase() + text.slice(1);
const share = (title) => ({ range: [0, 1], title, ticks: [[0, "0"], [0.5, "50%"], [1, "100%"]] });
const thresholdDot = () => make("circle", { r: 6, fill: "var(--st-primary-color)", stroke: "var(--st-background-color)", "stroke-width": 2 });

function scoreHistograms(box, { histograms: bins, colours, steps, names }) {
  const plot = axes(
    box,
    PANEL_HEIGHT,
    { range: [0, 1], title: bins.title, ticks: bins.ticks },
    { range: [0, 1.3 * Math.max(...bins.normal, ...bins.ood)], title: "Share of each set", ticks: [] },
    `Histograms of the scores of ${names.normal} and ${names.ood} images, with the threshold`,
  );
  const flagged = plot.svg.appendChild(make("rect", { y: plot.top, height: plot.bottom - plot.top, fill: "currentColor", opacity: 0.05 }));
  for (const side of ["normal", "ood"]) {
    const edge = (i) => plot.x(i / bins[side].length);
    const d = `M${plot.left},${plot.bottom}${bins[side].map((share, i) => `V${plot.y(share)}H${edge(i + 1)}`).join("")}V${plot.bottom}`;
    plot.svg.append(make("path", { d, fill: colours[side], "fill-opacity": 0.38, stroke: colours[side], "stroke-width": 1.3 }));
  }
  const line = make("line", { class: "guide", y1: plot.top, y2: plot.bottom });
  const passed = make("text", { class: "strong", y: plot.top + 13, "text-anchor": "end" }, "passed");
  const caught = make("text", { class: "strong", y: plot.top + 13 }, "flagged");
  plot.svg.append(line, passed, caught);
  return (index) => {
    const x = plot.x(steps[index].place);
    assign(flagged, { x, width: plot.right - x });
    assign(line, { x1: x, x2: x });
    assign(passed, { x: x - 6, visibility: x - plot.left < 42 ? "hidden" : "visible" });
    assign(caught, { x: x + 6, visibility: plot.right - x < 36 ? "hidden" : "visible" });
  };
}

function rocCurve(box, { roc, steps, totals, colours, names }) {
  const flagged = (side) => share(`${capital(names[side])} images flagged`);
  const { svg, x, y } = axes(box, PANEL_HEIGHT, flagged("normal"), flagged("ood"), `ROC curve, ${roc.area}`);
  const guides = make("path", { class: "guide", "stroke-dasharray": "2 3", style: "stroke-width:1" });
  const point = thresholdDot();
  svg.append(
    make("line", { class: "axis", x1: x(0), y1: y(0), x2: x(1), y2: y(1), "stroke-dasharray": "4 4" }),
    make("path", { d: polyline(roc.x.map(x), roc.y.map(y)), fill: "none", stroke: colours.detector, "stroke-width": 2.5 }),
    make("text", { class: "strong", x: x(1), y: y(0) - 8, "text-anchor": "end" }, roc.area),
    guides,
    point,
  );
  return (index) => {
    const [cx, cy] = [x(steps[index].falseAlarms / totals.normal), y(1 - steps[index].misses / totals.ood)];
    assign(point, { cx, cy });
    assign(guides, { d: `M${x(0)},${cy}H${cx}V${y(0)}` });
  };
}

function prCurve(box, { pr, steps, totals, colours }) {
  const { svg, x, y } = axes(box, PANEL_HEIGHT, share("Recall"), share("Precision"), "PR curve, with OOD images as positive");
  const point = thresholdDot();
  svg.append(make("path", { d: polyline(pr.x.map(x), pr.y.map(y)), fill: "none", stroke: colours.detector, "stroke-width": 2.5 }), point);
  return (index) => {
    const { falseAlarms, misses } = steps[index];
    const caught = totals.ood - misses;
    assign(point, { cx: x(caught / totals.ood), cy: y(caught + falseAlarms ? caught / (caught + falseAlarms) : 1) });
  };
}

function confusionTable(box, { steps, totals, colours, names }) {
  const cell = (side, count, words, wrong) => {
    const share = count / totals[side];
    const style = `--colour:${colours[side]};background:color-mix(in srgb, var(--colour) ${6 + 34 * share}%, transparent)`;
    const [percent, detail] = [`${(100 * share).toFixed(1)}%`, count.toLocaleString("en")];
    return make("td", { class: wrong ? "wrong" : "right", style, "data-count": count }, make("b", {}, percent), make("small", {}, detail), make("small", {}, words));
  };
  const row = (title, ...cells) => make("tr", {}, make("th", { scope: "row" }, title), ...cells);
  return (index) => {
    const { falseAlarms, misses } = steps[index];
    const head = make("tr", {}, make("td"), make("th", { scope: "col" }, "Passed"), make("th", { scope: "col" }, "Flagged"));
    const body = make(
      "tbody",
      {},
      row(capital(names.normal), cell("normal", totals.normal - falseAlarms, "cleared"), cell("normal", falseAlarms, "false alarms", true)),
      row(capital(names.ood), cell("ood", misses, "misses", true), cell("ood", totals.ood - misses, "caught")),
    );
    box.replaceChildren(make("table", { class: "confusion" }, make("thead", {}, head), body));
  };
}

function drawAlarms(body, data) {
  const key = (side) => make("span", { style: `color:${data.colours[side]}` }, data.names[side]);
  const panels = [
    [scoreHistograms, ["Scores of ", key("normal"), " and ", key("ood"), " images"], ""],
    [rocCurve, ["ROC curve"], "The dot is this threshold. The top left corner is perfect."],
    ...(data.pr ? [[prCurve, ["PR curve"], "The dot is this threshold. The top right corner is perfect."]] : []),
    [confusionTable, [`Verdicts of ${data.title}`], data.helpedToSet ? `The ${data.names.normal} images helped to set the threshold, so they do not test its rate.` : "These images did not set the threshold, so their false-alarm rate differs a little."],
  ];
  const boxes = panels.map(() => make("div"));
  const figures = panels.map(([, title, caption], i) => make("figure", {}, make("h4", {}, ...title), boxes[i], make("figcaption", {}, caption)));
  body.replaceChildren(make("div", { class: data.pr ? "panels four" : "panels" }, ...figures));
  const shows = panels.map(([draw], i) => draw(boxes[i], data));
  return (index) => {
    shows.forEach((show) => show(index));
    figures[0].lastChild.textContent = `${data.steps[index].promise} Outliers are in the end bars.`;
  };
}

export default (component) => stepped(component, (body) => drawAlarms(body, component.data));
