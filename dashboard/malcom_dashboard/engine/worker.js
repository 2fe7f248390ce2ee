// From pixels to verdicts, off the page's thread. `run` in plain.py gives the same result from PyTorch.

const argmax = (values) => values.reduce((best, value, index) => (value > values[best] ? index : best), 0);
const sum = (values) => values.reduce((total, value) => total + value, 0);

// Pixels (H, W, C) as the network's input (C, H, W), rounded as Preprocessing.normalize rounds.
function normalized(pixels, { mean, std, bgr }) {
  const [image, cells] = [new Float32Array(pixels.length), pixels.length / mean.length];
  mean.forEach((_, channel) => {
    const start = (bgr ? mean.length - 1 - channel : channel) * cells;
    for (let cell = 0; cell < cells; cell++)
      image[start + cell] = Math.fround(Math.fround(pixels[cell * mean.length + channel] / 255) - mean[channel]) / std[channel];
  });
  return image;
}

// One layer, from its maps to each channel's tNCD.
function readLayer({ name, height, width, order, thresholds, reference, cy }, maps, levels) {
  const [count, cells] = [cy.length, order.length];
  const [cx, cxy, cyx] = [0, 1, 2].map(() => new Int32Array(count));
  const [gap, tncd] = [new Float32Array(count), new Float64Array(count)];
  const [strings, yxy] = [new Uint8Array(maps.length), new Uint8Array(3 * cells)];
  const channels = Array.from(cy, (_, c) => {
    const [map, symbols, y] = [maps, strings, reference].map((all) => all.subarray(c * cells, (c + 1) * cells));
    const own = thresholds.subarray(c * (levels - 1), (c + 1) * (levels - 1));
    let total = 0;
    for (let step = 0; step < cells; step++) {
      const value = map[order[step]];
      let symbol = 0;
      while (symbol < own.length && own[symbol] < value) symbol++;
      symbols[step] = symbol;
      total += value;
    }
    gap[c] = total / cells;
    [y, symbols, y].forEach((string, place) => yxy.set(string, place * cells));
    cx[c] = lzwLength(symbols, levels);
    cxy[c] = lzwLength(yxy.subarray(cells), levels);
    cyx[c] = lzwLength(yxy.subarray(0, 2 * cells), levels);
    tncd[c] = Math.max(cyx[c] - cy[c], cxy[c] - cx[c]) / Math.max(cx[c], cy[c]);
    return { map, symbols, reference: y, thresholds: own };
  });
  return { name, height, width, order, cx, cy, cxy, cyx, tncd, gap, channels };
}

// `vector` (d) times each row of `rows` (n × d).
function products(rows, vector) {
  return Float64Array.from({ length: rows.length / vector.length }, (_, row) => {
    let total = 0;
    for (let i = 0, start = row * vector.length; i < vector.length; i++) total += rows[start + i] * vector[i];
    return total;
  });
}

// The squared Mahalanobis distance to the nearest class mean, as in Gaussian.nearest.
function distance({ origin, scales, axes, weights, means }, features) {
  const offsets = origin.map((value, i) => (features[i] - value) * (scales ? scales[i] : 1));
  const point = Float64Array.from([...(scales ? offsets : []), ...products(axes, offsets)]);
  let least = Infinity;
  for (let start = 0; start < means.length; start += point.length) {
    let total = 0;
    for (let i = 0; i < point.length; i++) total += (point[i] - means[start + i]) ** 2 * weights[i];
    least = Math.min(least, total);
  }
  return least;
}

// The log odds against the predicted class.
function baseline(logits) {
  const [top, second, ...rest] = logits.toSorted().reverse();
  return second + Math.log1p(sum(rest.map((logit) => Math.exp(logit - second)))) - top;
}

function softmax(logits) {
  const top = logits[argmax(logits)];
  const shares = Float64Array.from(logits, (logit) => Math.exp(logit - top));
  const total = sum(shares);
  return shares.map((share) => share / total);
}

function judge(pair, network, { pixels, rate }) {
  const began = performance.now();
  if (pixels.length !== pair.steps[0].size) throw new Error(`The network takes ${pair.steps[0].size} pixel values, not ${pixels.length}.`);
  const results = network(normalized(pixels, pair.preprocessing));
  const layers = pair.layers.map((layer) => readLayer(layer, results[layer.step], pair.levels));
  const logits = results[pair.logits] ?? null;
  const embedding = results[pair.embedding] ?? layers.at(-1).gap;
  if (![logits ?? [], embedding, ...layers.map(({ gap }) => gap)].every((values) => values.every(Number.isFinite)))
    throw new Error("The network gave values that are not finite for this picture.");
  const column = ([kind, layer]) => [...(kind === "embedding" ? embedding : layers[layer][kind])];
  const verdicts = Object.entries(pair.detectors).map(([name, { gaussian, columns, normal }]) => {
    const score = gaussian ? distance(gaussian, columns.flatMap(column)) : baseline(logits);
    const p = (1 + normal.filter((each) => each >= score).length) / (normal.length + 1);
    return [name, { score, p, flagged: rate !== null && p <= rate }];
  });
  const nearestClass = () => pair.classMeans?.labels[argmax(products(pair.classMeans.directions, embedding))] ?? -1;
  return {
    logits,
    probabilities: logits && softmax(logits),
    prediction: logits ? argmax(logits) : nearestClass(),
    levels: pair.levels,
    verdicts: Object.fromEntries(verdicts),
    layers,
    milliseconds: performance.now() - began,
  };
}

// The script ends in a call of this function. A message is a copy, so the arrays can be used again.
function serve(packed) {
  const pair = unpackArrays(packed);
  const network = buildNetwork(pair.steps);
  self.onmessage = ({ data }) => {
    try {
      postMessage(judge(pair, network, data));
    } catch (error) {
      postMessage(error);
    }
  };
}
