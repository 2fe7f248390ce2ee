// A picture under its heat map, with a legend. A click picks a place, Enter the hottest, and arrows move it.

const KEY_STEP = 0.04;

// `legend` comes from shared/heat.py. Returns the element, `show(frame)` and `mark(box)`.
function heatFigure(legend, pick, startsHeated = true) {
  const [image, marker] = [make("img", { draggable: false }), make("i", { class: "marker", hidden: "" })];
  const picture = make(legend.clickable ? "button" : "div", { class: "picture" }, image, marker);
  const toggle = make("input", { type: "checkbox", checked: startsHeated ? "" : null });
  const entry = (kind, text) => make("span", { class: "entry" }, make("i", { class: kind }), text);
  const [outline, unjudged] = [entry("outline", "True defect"), entry("unjudged", "Cropped, not judged")];
  const found = entry("found", "Found defect");
  const scale = make(
    "span",
    { class: "scale", title: legend.hint },
    make("i", { style: `background:${legend.ramp}` }),
    make("small", {}, legend.cold),
    make("small", {}, "unusual"),
  );
  const heat = legend.ramp ? make("span", { class: "heat" }, make("label", {}, toggle, "Heat"), scale) : null;
  const remark = make("b");
  const note = make("p", { class: "about" }, remark, " ", legend.note);
  const node = make("div", { class: "heat-figure" }, picture, make("div", { class: "legend" }, heat, found, outline, unjudged), note);
  let frame, box;

  const show = (next = frame) => {
    frame = next;
    assign(image, { src: (toggle.checked && frame.heated) || frame.plain, alt: frame.description });
    picture.style.setProperty("--aspect", frame.aspect);
    remark.textContent = frame.remark;
    found.hidden = !frame.hasRegions;
    outline.hidden = !frame.hasOutline;
    unjudged.hidden = !frame.isCropped;
  };
  const mark = (next) => {
    box = next;
    marker.hidden = !box;
    if (box) marker.style.inset = [box[0], 1 - box[3], 1 - box[2], box[1]].map((share) => `${100 * share}%`).join(" ");
  };
  const send = (place) => pick(place.map((share) => Math.min(1, Math.max(0, share)).toFixed(3)).join(","));
  toggle.onchange = () => show();
  if (legend.clickable) {
    picture.onclick = ({ detail, clientX, clientY }) => {
      const { top, left, height, width } = picture.getBoundingClientRect();
      send(detail ? [(clientY - top) / height, (clientX - left) / width] : frame.hottest);
    };
    picture.onkeydown = (event) => {
      const way = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
      if (!way || !box) return;
      event.preventDefault();
      // At least a third of the box, which is one cell.
      send(way.map((sign, i) => (box[i] + box[i + 2]) / 2 + sign * Math.max(KEY_STEP, (box[i + 2] - box[i]) / 3)));
    };
  }
  return { node, show, mark };
}
