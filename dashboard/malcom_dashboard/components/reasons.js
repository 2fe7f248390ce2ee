// A reason in plain words, from `payload` of shared/reasons.py, which holds all limits and wording.
// `Looks` is the twin of malcom/analysis/appearance, where the measures are explained.

const Looks = (() => {
  const [BLANK, PLAIN_WITHIN, PLAIN_SHARE, SIGMA, SIDE, BINS] = [4, 12, 0.5, 2, 40, 5];

  // A plane is { height, width, values }.
  function plane(height, width, valueAt) {
    const values = new Float64Array(height * width);
    for (let y = 0, at = 0; y < height; y++) for (let x = 0; x < width; x++, at++) values[at] = valueAt(y, x, at);
    return { height, width, values };
  }
  const each = ({ height, width, values }, change) => plane(height, width, (y, x, at) => change(values[at], at));
  const minus = (first, second) => each(first, (value, at) => value - second.values[at]);
  const absolute = (source) => each(source, (value) => Math.abs(value));
  const clamp = (value, size) => Math.min(Math.max(value, 0), size - 1);
  const cell = ({ height, width, values }, y, x) => values[clamp(y, height) * width + clamp(x, width)];
  const greyOf = (planes) => each(planes[0], (_, at) => planes.reduce((sum, { values }) => sum + values[at], 0) / planes.length);

  function dot(first, second) {
    let sum = 0;
    for (let at = 0; at < first.length; at++) sum += first[at] * second[at];
    return sum;
  }
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  const most = (values) => values.reduce((best, value) => Math.max(best, value), -Infinity);
  const least = (values) => values.reduce((best, value) => Math.min(best, value), Infinity);
  const variance = (values) => Math.max(0, dot(values, values) / values.length - mean(values) ** 2);
  const ranked = (values, share) => Float64Array.from(values).sort()[Math.floor(share * values.length)];

  function differences(source, down, across) {
    const { height, width } = source;
    if (down) return differences(plane(height - 1, width, (y, x) => cell(source, y + 1, x) - cell(source, y, x)), down - 1, across);
    if (across) return differences(plane(height, width - 1, (y, x) => cell(source, y, x + 1) - cell(source, y, x)), 0, across - 1);
    return source;
  }

  // The means of 3×3 squares. With a `margin` of 1, only of those that lie wholly inside.
  function boxMean(source, margin = 0) {
    const rows = plane(source.height, source.width, (y, x) => cell(source, y - 1, x) + cell(source, y, x) + cell(source, y + 1, x));
    const sum = (y, x) => cell(rows, y, x - 1) + cell(rows, y, x) + cell(rows, y, x + 1);
    return plane(source.height - 2 * margin, source.width - 2 * margin, (y, x) => sum(y + margin, x + margin) / 9);
  }

  // As malcom/collection/blur.py.
  function blur(grey) {
    const edges = plane(grey.height - 2, grey.width - 2, (y, x) =>
      4 * cell(grey, y + 1, x + 1) - cell(grey, y, x + 1) - cell(grey, y + 2, x + 1) - cell(grey, y + 1, x) - cell(grey, y + 1, x + 2));
    const radius = 4 * SIGMA;
    const bell = Array.from({ length: 2 * radius + 1 }, (_, at) => Math.exp(-0.5 * ((at - radius) / SIGMA) ** 2));
    const total = mean(bell) * bell.length;
    const mirrored = (at, size) => (at < 0 ? mirrored(-1 - at, size) : at >= size ? mirrored(2 * size - 1 - at, size) : at);
    const blurAndTurn = ({ height, width, values }) =>
      plane(width, height, (x, y) => bell.reduce((sum, weight, at) => sum + weight * values[y * width + mirrored(x + at - radius, width)], 0) / total);
    return Math.log((variance(blurAndTurn(blurAndTurn(edges)).values) + 1e-12) / (variance(edges.values) + 1e-12));
  }

  function sharpness(grey, span) {
    const power = (...orders) => orders.map((order) => differences(grey, ...order).values).reduce((sum, it) => sum + dot(it, it) / it.length, 1e-3);
    return {
      blur: blur(grey),
      "fine lines": Math.log(power([4, 0], [0, 4]) / power([1, 0], [0, 1])),
      "fine dots": Math.log(power([2, 2]) / power([1, 1])),
      edges: most([differences(grey, 1, 0), differences(grey, 0, 1)].map((steps) => most(absolute(steps).values))) / span,
    };
  }

  const grain = (source) => ranked(boxMean(absolute(differences(source, 2, 2)), 1).values, 0.05) / 6;

  // A measure that does not apply is left out.
  function measure(planes) {
    const grey = greyOf(planes);
    const { height, width, values } = grey;
    const span = most(values) - least(values);
    const sides = [
      ...[0, height - 1].map((y) => plane(1, width, (_, x) => cell(grey, y, x))),
      ...[0, width - 1].map((x) => plane(1, height, (_, y) => cell(grey, y, x))),
    ];
    const rim = sides.flatMap((side) => [...side.values]);
    const background = ranked(rim, 0.5);
    const strongest = each(grey, (_, at) => most(planes.map((it) => it.values[at])));
    const found = { brightness: mean(values), highlights: ranked(strongest.values, 0.998), background, contrast: Math.sqrt(variance(values)) };
    if (span > BLANK && mean(rim.map((value) => Math.abs(value - background) <= PLAIN_WITHIN)) >= PLAIN_SHARE) {
      const apart = values.map((value) => Math.abs(value - background));
      const farthest = most(apart);
      found.fill = mean(apart.map((value) => 4 * value > farthest + 0.1));
    }
    const [red, green, blue] = planes;
    if (blue) {
      found.colour = mean(each(strongest, (value, at) => value - least(planes.map((it) => it.values[at]))).values);
      found.red = mean(minus(red, blue).values);
      found.green = mean(minus(green, grey).values);
    }
    if (Math.min(height, width) < 5) return found;
    if (span > BLANK) Object.assign(found, sharpness(grey, span));
    found.grain = grain(grey);
    found["rim grain"] = ranked(sides.flatMap((side) => [...absolute(differences(side, 0, 2)).values]), 0.4);
    if (blue) found["colour grain"] = grain(minus(minus(red, green), minus(green, blue))) / Math.sqrt(6);
    return found;
  }

  function small(planes) {
    const [tall, wide] = [planes[0].height, planes[0].width].map((size) => Math.ceil(size / SIDE));
    const shrunk = planes.map((source) =>
      plane(Math.floor(source.height / tall), Math.floor(source.width / wide), (y, x) =>
        mean(plane(tall, wide, (down, across) => cell(source, y * tall + down, x * wide + across)).values)));
    const [low, high] = [least, most].map((end) => end(shrunk.map(({ values }) => end(values))));
    return shrunk.map((source) => each(source, (value) => (2 * value - low - high) / (high - low + 1)));
  }

  function palette(grey, red, green) {
    const axes = [grey, each(red, (it) => it / (Math.abs(it) + 0.15)), each(green, (it) => it / (Math.abs(it) + 0.07))];
    const [lights, firsts, seconds] = axes.map(({ values }) =>
      Array.from({ length: BINS }, (_, bin) => values.map((value) => Math.max(0, 1 - Math.abs(((value + 1) * (BINS - 1)) / 2 - bin)))));
    const hues = firsts.flatMap((first) => seconds.map((second) => first.map((value, at) => value * second[at])));
    const shares = lights.flatMap((light) => hues.map((hue) => Math.sqrt(dot(light, hue) / light.length + 1e-6)));
    return shares.slice(0, shares.length >> 1).map((share, at) => share - shares.at(-1 - at));
  }

  function cues(whole) {
    const planes = small(whole);
    const grey = greyOf(planes);
    const { height, width } = grey;
    const tints = planes.length === 3 ? [minus(planes[0], planes[2]), minus(planes[1], grey)] : [];
    const details = [grey, ...tints].flatMap((source) => {
      const [middle, smooth] = [mean(source.values), boxMean(source)];
      return [each(source, (value) => value - middle), minus(source, smooth), minus(smooth, boxMean(boxMean(smooth)))];
    });
    const slopes = [[1, 0], [0, 1]].map(([down, across]) => plane(height, width, (y, x) => cell(grey, y - down, x - across) - cell(grey, y + down, x + across)));
    const signed = [grey, ...tints, ...details, ...slopes].map(({ values }) => {
      const usual = mean(values.map(Math.abs));
      return values.map((value) => value / (Math.abs(value) + usual + 0.004));
    });
    const along = (at, size) => (2 * (at + 1)) / (size + 1) - 1;
    const places = [() => 1, (y) => along(y, height), (y) => along(y, height) ** 2, (_, x) => along(x, width) ** 2];
    const averaged = (weights) => signed.flatMap((response) => weights.map((weight) => dot(response, weight) / (height * width)));
    return [
      ...averaged(places.map((place) => plane(height, width, place).values)),
      ...averaged(signed.map((response) => response.map(Math.abs))),
      ...(tints.length ? palette(grey, ...tints) : []),
    ];
  }

  function measureAll({ shape: [height, width, channels], usual }, pixels) {
    const planes = Array.from({ length: channels }, (_, channel) => plane(height, width, (y, x, at) => pixels[at * channels + channel]));
    return { ...measure(planes), upright: dot(cues(planes), usual.weights) };
  }

  const unpacked = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  return { measure: measureAll, unpacked, dot, most };
})();

// `pixels`: row by row with the channels last, in 0..255, as the network gets them before normalising.
function plainReason(payload, pixels) {
  const [{ limits, hardEdge, much, most, nothing }, found] = [payload.usual, Looks.measure(payload, pixels)];
  const beyond = limits
    .map((limit) => ({ ...limit, excess: (found[limit.measure] - limit.at) / limit.reach }))
    .filter(({ excess, topic }) => excess > 0 && !(topic === "blurred" && found.edges > hardEdge))
    .sort((first, second) => second.excess - first.excess);
  const implied = new Set(beyond.flatMap(({ implies }) => implies));
  const said = new Map();
  for (const { topic, sentence, excess } of beyond)
    if (!implied.has(topic) && !said.has(topic) && said.size < most) said.set(topic, sentence.replace("{}", excess > 1 ? much : ""));
  return { names: [...said.keys()], sentence: [...said.values()].join(" ") || nothing };
}

// `gap`: the channel means of the last tapped layer.
function nearestPictures({ pictures, nearest }, gap) {
  const closeness = (other) => Looks.dot(other, gap) / (Math.sqrt(Looks.dot(other, other)) || 1);
  return pictures
    .map((picture) => [closeness(Looks.unpacked(picture.gap, Int8Array)), picture.url])
    .sort(([first], [second]) => second - first)
    .slice(0, nearest)
    .map(([, url]) => url);
}

function drawReason(box, payload, pixels, gap) {
  const pictures = nearestPictures(payload, gap).map((src) => make("img", { src, alt: "A similar image" }));
  const beside = pictures.length ? make("div", { class: "nearest" }, make("div", {}, ...pictures), make("span", {}, payload.caption)) : null;
  const sentence = make("p", { "data-role": "reason", title: payload.about }, plainReason(payload, pixels).sentence);
  box.replaceChildren(make("div", { class: "reason" }, sentence, beside));
}

// As `telling_channel` in shared/inspection.py. `tncd` and `lengths` have a value for each channel of the layer.
function tellingChannel({ layers }, layer, tncd, lengths) {
  const [low, median, high] = ["low", "median", "high"].map((name) => Looks.unpacked(layers[layer][name], Float64Array));
  const enough = (2 * layers[layer].blank + Looks.most(lengths)) / 3;
  const oddness = Array.from(tncd, (value, at) => {
    const reach = value > median[at] ? high[at] - median[at] : median[at] - low[at];
    return lengths[at] < enough ? -1 : value === median[at] ? 0 : (Math.abs(value - median[at]) + 0.02) / (reach + 0.02);
  });
  return oddness.indexOf(Looks.most(oddness));
}
