// Small plots and a stepped slider, for components that redraw as a hand moves.

const polyline = (xs, ys) => "M" + xs.map((x, i) => `${x.toFixed(1)},${ys[i].toFixed(1)}`).join("L");

// Fills `box` with axes. Each is {range, title, ticks: [[value, label]]}. Returns the picture and its scales.
function axes(box, height, across, up, description) {
  const width = Math.max(box.clientWidth, 160);
  const [left, right, top, bottom] = [up.ticks.length ? (isPhone() ? 62 : 54) : 22, width - 14, 8, height - 38];
  const scale = ([low, high], from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
  const [x, y] = [scale(across.range, left, right), scale(up.range, bottom, top)];
  const svg = make("svg", { width, height, role: "img", "aria-label": description });
  for (const [value, label] of up.ticks)
    svg.append(
      make("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      make("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    );
  for (const [value, label] of across.ticks)
    svg.append(make("text", { x: x(value), y: bottom + 16, "text-anchor": "middle" }, label));
  svg.append(
    make("line", { class: "axis", x1: left, x2: right, y1: bottom, y2: bottom }),
    make("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, across.title),
    make("text", { transform: `translate(11,${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, up.title),
  );
  box.replaceChildren(svg);
  return { svg, x, y, left, right, top, bottom };
}

const SETTLE_MS = 1500;

// A slider over `data.steps` above a body. `draw(body)` builds that body and returns `show(index)`.
// The server hears of a step on release, and its late answer must not pull the slider from under the hand.
function stepped({ data, parentElement, setTriggerValue }, draw) {
  let root = parentElement.querySelector(".stepped");
  if (!root) {
    const label = make("label", { class: "slider" }, make("span"), make("input", { type: "range", min: 0 }), make("output"));
    root = parentElement.appendChild(make("div", { class: "stepped" }, label, make("div", { class: "body" })));
    root.touched = -SETTLE_MS;
  }
  const [[name, input, output], body] = [root.firstChild.children, root.lastChild];
  const move = () => {
    const index = input.valueAsNumber;
    input.ariaValueText = output.textContent = data.steps[index].label;
    input.style.setProperty("--filled", `${(100 * index) / Math.max(1, data.steps.length - 1)}%`);
    root.show(index);
  };
  const rebuild = () => {
    root.width = root.clientWidth;
    root.show = draw(body);
    move();
  };
  const content = JSON.stringify({ ...data, step: null });
  const changed = root.content !== content;
  root.content = content;
  input.ariaLabel = name.textContent = data.label;
  input.max = data.steps.length - 1;
  if (changed || !(input.matches(":active") || performance.now() - root.touched < SETTLE_MS)) input.value = data.step;
  if (changed) rebuild();
  else move();

  input.oninput = () => {
    root.touched = performance.now();
    move();
  };
  input.onchange = () => setTriggerValue("step", input.value);
  root.observer?.disconnect();
  root.observer = new ResizeObserver(() => root.clientWidth !== root.width && requestAnimationFrame(rebuild));
  root.observer.observe(root);
  return () => root.observer.disconnect();
}
