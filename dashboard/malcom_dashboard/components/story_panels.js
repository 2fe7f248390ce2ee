// The five pictures of one channel. Each paints itself on a canvas and returns
//   at(x, y): the position along the scan under that point, if any;
//   light(pen, position): marks that position on the canvas above it.
// `view` has the map's shape, the scan, and the stretch [first, last) that is zoomed in on.

const GUIDE = "#8a8fa0";
const smallType = () => (isPhone() ? 14 : 12);

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const cellOf = (view, position) => {
  const cell = view.order[position];
  return [cell % view.width, Math.floor(cell / view.width)];
};
const phraseSpan = (row, position) => [row.starts[row.phraseAt[position]], row.starts[row.phraseAt[position] + 1]];
const inkOn = (symbol, view) => (symbol < view.symbolColours.length / 2 ? "#fff" : "#1d2130");

// `starts` ends with the string's length.
function phrasesFrom(starts) {
  const phraseAt = new Uint32Array(starts.at(-1));
  for (let phrase = 0; phrase + 1 < starts.length; phrase++) phraseAt.fill(phrase, starts[phrase], starts[phrase + 1]);
  return { starts, phraseAt };
}

function scanOf(order) {
  const positionOf = new Uint32Array(order.length);
  order.forEach((cell, position) => (positionOf[cell] = position));
  return { order, positionOf };
}

function penFor(canvas, { width, height }) {
  [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

function outline(pen, x, y, width, height) {
  for (const [colour, thickness] of [["#000", 4], ["#fff", 2]]) {
    pen.strokeStyle = colour;
    pen.lineWidth = thickness;
    pen.strokeRect(x - 1, y - 1, width + 2, height + 2);
  }
}

function centredText(pen, text, x, y, size, colour) {
  if (isPhone() && size < smallType()) return; // the colour says it too
  pen.font = `600 ${size}px ui-monospace, monospace`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.fillStyle = colour;
  pen.fillText(text, x, y + 0.5);
}

// Cells of `box` (in map cells) laid over a rectangle of the canvas.
function cellGrid(view, box, frame) {
  const [wide, high] = [frame.width / box.width, frame.height / box.height];
  const ratio = devicePixelRatio; // slow to read for every cell
  const snap = (value) => Math.round(value * ratio) / ratio;
  const edgeX = (column) => snap(frame.x + (column - box.x) * wide);
  const edgeY = (line) => snap(frame.y + (line - box.y) * high);
  return {
    side: Math.min(wide, high),
    area: (x, y, width, height) => [edgeX(x), edgeY(y), edgeX(x + width) - edgeX(x), edgeY(y + height) - edgeY(y)],
    rect(position) {
      return this.area(...cellOf(view, position), 1, 1);
    },
    at(x, y) {
      const [column, line] = [Math.floor((x - frame.x) / wide), Math.floor((y - frame.y) / high)];
      if (column < 0 || line < 0 || column >= box.width || line >= box.height) return undefined;
      return view.positionOf[(box.y + line) * view.width + box.x + column];
    },
  };
}

function fitted(width, height, aspect) {
  const inner = Math.min(width, height * aspect);
  return { x: (width - inner) / 2, y: (height - inner / aspect) / 2, width: inner, height: inner / aspect };
}

function picturePanel(pen, width, height, row, view) {
  const frame = fitted(width, height, row.picture.width / row.picture.height);
  pen.imageSmoothingEnabled = row.picture.src.startsWith("data:image/jpeg") || row.picture.width > frame.width * devicePixelRatio;
  pen.drawImage(row.picture, frame.x, frame.y, frame.width, frame.height);
  const grid = cellGrid(view, { x: 0, y: 0, width: view.width, height: view.height }, frame);
  if (view.zoom > 0) {
    pen.strokeStyle = "#f5c542";
    pen.lineWidth = 2;
    pen.strokeRect(...grid.area(view.box.x, view.box.y, view.box.width, view.box.height));
  }
  return { at: grid.at, light: (top, position) => outline(top, ...grid.rect(position)) };
}

function paintCells(pen, width, height, view, colourAt) {
  const { box } = view;
  const grid = cellGrid(view, box, fitted(width, height, box.width / box.height));
  for (let line = box.y; line < box.y + box.height; line++)
    for (let column = box.x; column < box.x + box.width; column++) {
      const position = view.positionOf[line * view.width + column];
      pen.globalAlpha = view.shows(position) ? 1 : 0.2;
      pen.fillStyle = colourAt(position);
      pen.fillRect(...grid.rect(position));
    }
  pen.globalAlpha = 1;
  return grid;
}

function mapPanel(pen, width, height, row, view) {
  const shade = (value) => Math.round(((value - view.low) / (view.high - view.low)) * (view.mapColours.length - 1));
  const grid = paintCells(pen, width, height, view, (position) => view.mapColours[shade(row.signal[position])]);
  const trace = (on, first, last, colour, thickness) => {
    on.beginPath();
    for (let position = first; position < last; position++) {
      const [x, y, wide, high] = grid.rect(position);
      on.lineTo(x + wide / 2, y + high / 2);
    }
    Object.assign(on, { strokeStyle: colour, lineWidth: thickness, lineJoin: "round", lineCap: "round" });
    on.stroke();
  };
  if (view.showsPath && grid.side >= 3)
    trace(pen, view.first, view.last, `rgba(255,255,255,${grid.side < 8 ? 0.38 : 0.7})`, clamp(grid.side / 9, 0.7, 2));
  return {
    at: grid.at,
    light(top, position) {
      if (!view.shows(position)) return;
      trace(top, Math.max(view.first, position - 24), position + 1, "#fff", clamp(grid.side / 4, 1.4, 3));
      outline(top, ...grid.rect(position));
    },
  };
}

function signalPanel(pen, width, height, row, view) {
  const [left, right, top, bottom] = [smallType() * 2.7, width - 13, 7, height - smallType() - 4];
  const count = view.last - view.first;
  const x = (position) => left + ((position - view.first + 0.5) / count) * (right - left);
  const y = (value) => bottom - ((value - view.low) / (view.high - view.low)) * (bottom - top);
  const edges = [view.low, ...view.thresholds, view.high].map(y);

  view.symbolColours.forEach((colour, symbol) => {
    const [upper, tall] = [edges[symbol + 1], edges[symbol] - edges[symbol + 1]];
    Object.assign(pen, { fillStyle: colour, globalAlpha: 0.14 }).fillRect(left, upper, right - left, tall);
    Object.assign(pen, { globalAlpha: 1 }).fillRect(right, upper, 13, tall);
    if (tall >= smallType() - 2) centredText(pen, symbol.toString(36), right + 6.5, upper + tall / 2, isPhone() ? 14 : 10, inkOn(symbol, view));
  });

  Object.assign(pen, { font: `${smallType()}px 'Source Sans', system-ui, sans-serif`, fillStyle: GUIDE, strokeStyle: GUIDE, lineWidth: 1 });
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" }).setLineDash([3, 3]);
  const labelled = [];
  for (const value of [...view.thresholds, view.high, view.low]) {
    if (labelled.some((other) => Math.abs(other - y(value)) < smallType() - 1)) continue;
    labelled.push(y(value));
    pen.fillText(shortNumber(value, 2), left - 4, y(value), left - 4);
  }
  for (const level of edges.slice(1, -1)) pen.stroke(new Path2D(`M${left} ${level}H${right}`));
  pen.setLineDash([]);
  pen.fillText(view.last.toLocaleString("en"), right, height - 6);
  Object.assign(pen, { textAlign: "center" }).fillText(width < 210 ? "step" : "step along the scan", (left + right) / 2, height - 6);
  Object.assign(pen, { textAlign: "left" }).fillText((view.first + 1).toLocaleString("en"), left, height - 6);

  pen.beginPath();
  for (let position = view.first; position < view.last; position++) pen.lineTo(x(position), y(row.signal[position]));
  Object.assign(pen, { strokeStyle: row.colour, lineWidth: count > 300 ? 0.9 : 1.6, lineJoin: "round" }).stroke();
  const dot = (on, position, radius) => {
    on.beginPath();
    on.arc(x(position), y(row.signal[position]), radius, 0, 2 * Math.PI);
    on.fillStyle = view.symbolColours[row.symbols[position]];
    on.fill();
  };
  if (count <= 80) for (let position = view.first; position < view.last; position++) dot(pen, position, 2.5);

  return {
    at: (pointer) => view.first + clamp(Math.floor(((pointer - left) / (right - left)) * count), 0, count - 1),
    light(above, position) {
      if (!view.shows(position)) return;
      Object.assign(above, { fillStyle: GUIDE }).fillRect(x(position) - 0.5, top, 1, bottom - top);
      dot(above, position, 4.5);
      Object.assign(above, { strokeStyle: "#000", lineWidth: 3.5 }).stroke();
      Object.assign(above, { strokeStyle: "#fff", lineWidth: 1.5 }).stroke();
    },
  };
}

function lightPhrase(pen, row, view, position, rectOf) {
  if (!view.shows(position)) return;
  const [first, last] = phraseSpan(row, position);
  pen.fillStyle = "rgba(255,60,140,0.6)";
  for (let other = Math.max(first, view.first); other < Math.min(last, view.last); other++)
    pen.fillRect(...rectOf(other));
  outline(pen, ...rectOf(position));
}

function symbolsPanel(pen, width, height, row, view) {
  const grid = paintCells(pen, width, height, view, (position) => view.symbolColours[row.symbols[position]]);
  if (grid.side >= 11)
    for (let position = view.first; position < view.last; position++) {
      const [x, y, wide, high] = grid.rect(position);
      const symbol = row.symbols[position];
      centredText(pen, symbol.toString(36), x + wide / 2, y + high / 2, Math.min(16, high * 0.68), inkOn(symbol, view));
    }
  return { at: grid.at, light: (top, position) => lightPhrase(top, row, view, position, (at) => grid.rect(at)) };
}

function stringPanel(pen, width, height, row, view) {
  const count = view.last - view.first;
  const perLine = Math.max(12, Math.ceil(Math.sqrt((count * 1.6 * width) / height)));
  const wide = (width - 2) / perLine;
  const high = Math.min((height - 2) / Math.ceil(count / perLine), 2 * wide);
  const gap = wide >= 3 ? clamp(wide / 4, 1.8, 4) : 0;
  const rectOf = (position) => {
    const index = position - view.first;
    return [1 + (index % perLine) * wide, 1 + Math.floor(index / perLine) * high, wide, high - gap];
  };

  // One rounded tile for each phrase, or for each piece of it where a line ends.
  for (let first = view.first; first < view.last; ) {
    const lineEnd = first + perLine - ((first - view.first) % perLine);
    const [phraseStart, phraseEnd] = phraseSpan(row, first);
    const last = Math.min(phraseEnd, lineEnd, view.last);
    const [x, y, , tall] = rectOf(first);
    const [opens, closes] = [first === phraseStart ? gap : 0, last === phraseEnd ? gap : 0];
    pen.save();
    pen.beginPath();
    pen.roundRect(x + opens / 2, y, (last - first) * wide - (opens + closes) / 2, tall, [opens, closes, closes, opens]);
    if (gap) pen.clip();
    for (let position = first; position < last; position++) {
      const [left] = rectOf(position);
      const symbol = row.symbols[position];
      Object.assign(pen, { fillStyle: view.symbolColours[symbol] }).fillRect(left, y, wide + 0.5, tall);
      if (wide >= 9) centredText(pen, symbol.toString(36), left + wide / 2, y + tall / 2, Math.min(15, wide), inkOn(symbol, view));
    }
    pen.restore();
    first = last;
  }

  return {
    at(x, y) {
      const position = view.first + Math.floor((y - 1) / high) * perLine + clamp(Math.floor((x - 1) / wide), 0, perLine - 1);
      return view.shows(position) ? position : undefined;
    },
    light: (top, position) => lightPhrase(top, row, view, position, rectOf),
  };
}

function shortNumber(value, digits) {
  const tiny = value !== 0 && Math.abs(value) < 0.001;
  return (tiny ? value.toExponential(0) : String(Number(value.toPrecision(digits)))).replace("-", "−");
}

const COLUMNS = [
  { kind: "picture", paint: picturePanel, title: "Picture", caption: "What the network is given." },
  { kind: "map", paint: mapPanel, title: "Feature map", caption: "Bright where its values are high. The line scans it." },
  { kind: "signal", paint: signalPanel, title: "Signal", caption: "The map unrolled along that line. Dashed thresholds cut it into bands." },
  { kind: "symbols", paint: symbolsPanel, title: "Quantized map", caption: "Each cell keeps only its band: one symbol." },
  { kind: "string", paint: stringPanel, title: "String, in LZW phrases", caption: "A tile is a phrase, and costs one code. Repeats make long tiles." },
];
