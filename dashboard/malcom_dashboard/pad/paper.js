// From a photograph of a drawing to clean ink on an even ground, as a scanner would give it.

const LIGHT_GRID = 28; // samples a side, to which the lighting is fitted
const GROUND_TOLERANCE = 14; // grey levels
const LEAST_GROUND = 0.25; // of the picture
const SPECK = 0.02; // of the largest mark's ink

const greyOf = (data, at) => (19595 * data[at] + 38470 * data[at + 1] + 7471 * data[at + 2] + 0x8000) >> 16;
const quantile = (values, share) => Float32Array.from(values).sort()[Math.floor(share * (values.length - 1))];

// The connected regions of the cells that are `on`, each with its cells and its box.
function regions(on, width) {
  const [found, left] = [[], Uint8Array.from(on)];
  for (let seed = 0; seed < left.length; seed++) {
    if (!left[seed]) continue;
    const region = { cells: [seed], left: width, top: Infinity, right: 0, bottom: 0 };
    left[seed] = 0;
    for (const cell of region.cells) {
      const [x, y] = [cell % width, Math.floor(cell / width)];
      [region.left, region.right] = [Math.min(region.left, x), Math.max(region.right, x)];
      [region.top, region.bottom] = [Math.min(region.top, y), Math.max(region.bottom, y)];
      for (const next of [x ? cell - 1 : -1, x + 1 < width ? cell + 1 : -1, cell - width, cell + width])
        if (left[next]) (left[next] = 0), region.cells.push(next);
    }
    found.push(region);
  }
  return found;
}

// A convex outline. `depth` is 0 at its middle and 1 on its edge.
function outlineOf(corners) {
  const [x0, y0] = [0, 1].map((axis) => corners.reduce((sum, corner) => sum + corner[axis], 0) / corners.length);
  const sides = corners.map(([x, y], index) => {
    const [nextX, nextY] = corners[(index + 1) % corners.length];
    return { x: nextY - y, y: x - nextX, reach: (x - x0) * (nextY - y) + (y - y0) * (x - nextX) };
  });
  return {
    area: Math.abs(sides.reduce((sum, side) => sum + side.reach, 0)) / 2,
    depth: (x, y) => sides.reduce((most, side) => Math.max(most, ((x - x0) * side.x + (y - y0) * side.y) / side.reach || 0), 0),
  };
}

// The sheet, if the photograph shows a light, four-cornered one with something on it, on a darker desk.
function sheetOnDesk(grey, width) {
  const middle = (quantile(grey, 0.05) + quantile(grey, 0.95)) / 2;
  const [light] = regions(grey.map((value) => value > middle), width).sort((a, b) => b.cells.length - a.cells.length);
  if (!light) return null;
  const points = light.cells.map((cell) => [cell % width, Math.floor(cell / width)]);
  const furthest = (angle) => {
    const [x, y] = [Math.cos(angle), Math.sin(angle)];
    return points.reduce((best, point) => (point[0] * x + point[1] * y > best[0] * x + best[1] * y ? point : best));
  };
  const [sheet] = [0.3, 0.8, 1.3]
    .map((angle) => outlineOf([0, 1, 2, 3].map((turn) => furthest(angle + (turn * Math.PI) / 2))))
    .sort((a, b) => b.area - a.area);
  if (sheet.area < 0.15 * grey.length) return null;
  const depths = Float32Array.from(grey, (_, cell) => sheet.depth(cell % width, Math.floor(cell / width)));
  const between = (from, to) => grey.filter((_, cell) => from <= depths[cell] && depths[cell] < to);
  const [inner, margin, desk] = [between(0, 0.9), between(0.9, 0.97), between(1.03, 1.1)];
  const [white, dark] = [quantile(margin, 0.5), quantile(desk, 0.5)];
  const hasEdge = desk.length > margin.length / 5 && quantile(margin, 0.1) > quantile(desk, 0.9) && white - dark > 40;
  const hasInk = inner.filter((value) => value < 0.75 * white).length > 0.002 * inner.length;
  return hasEdge && hasInk && dark > 8 ? sheet : null; // no desk is pure black, but a made picture's ground is
}

// The least-squares polynomial in x and y, of a `degree`, through `samples`.
function fitSurface(samples, degree) {
  const powers = [];
  for (let across = 0; across <= degree; across++) for (let down = 0; across + down <= degree; down++) powers.push([across, down]);
  const terms = (x, y) => powers.map(([across, down]) => x ** across * y ** down);
  const rows = powers.map((_, row) => Float64Array.from({ length: powers.length + 1 }, (_, column) => (row === column ? 1e-3 : 0)));
  for (const { x, y, value } of samples) {
    const known = [...terms(x, y), value];
    rows.forEach((row, index) => known.forEach((term, column) => (row[column] += known[index] * term)));
  }
  rows.forEach((pivot, index) => {
    for (const row of rows) {
      const factor = row === pivot ? 0 : row[index] / pivot[index];
      row.forEach((_, column) => (row[column] -= factor * pivot[column]));
    }
  });
  const weights = rows.map((row, index) => row.at(-1) / row[index]);
  return (x, y) => powers.reduce((sum, [across, down], index) => sum + weights[index] * x ** across * y ** down, 0);
}

// How bright the bare ground is at each pixel. The fit starts at the margin, and takes in whatever agrees with it.
function lighting(grey, width, sheet) {
  const [height, samples] = [grey.length / width, []];
  for (let row = 0.5; row < LIGHT_GRID; row++)
    for (let column = 0.5; column < LIGHT_GRID; column++) {
      const [x, y] = [Math.floor((column * width) / LIGHT_GRID), Math.floor((row * height) / LIGHT_GRID)];
      const depth = sheet.depth(x, y);
      if (depth < 0.97) samples.push({ x: (2 * x) / width - 1, y: (2 * y) / height - 1, value: grey[y * width + x], depth });
    }
  const margin = samples.filter(({ depth }) => depth > 0.8);
  const level = quantile(margin.map(({ value }) => value), 0.5);
  let surface = () => level;
  const miss = ({ x, y, value }) => Math.abs(value - surface(x, y));
  for (let round = 0; round < 4; round++) surface = fitSurface(margin.toSorted((a, b) => miss(a) - miss(b)).slice(0, 0.6 * margin.length), 1);
  for (const degree of [1, 2, 2, 2, 3, 3, 4, 4]) surface = fitSurface(samples.filter((each) => miss(each) < GROUND_TOLERANCE), degree);
  const misses = samples.map(miss).filter((each) => each < GROUND_TOLERANCE);
  const noise = 1.5 * quantile(misses, 0.5) || 0;
  // Light changes slowly, so one value serves a block of pixels.
  const ground = new Float32Array(grey.length);
  for (let y = 0; y < height; y++)
    if (y % 4) ground.copyWithin(y * width, (y - 1) * width, y * width);
    else for (let x = 0; x < width; x += 4) ground.fill(clamp(surface((2 * x) / width - 1, (2 * y) / height - 1), 0, 255), y * width + x, y * width + x + 4);
  return { ground, level, noise, isPlain: misses.length >= LEAST_GROUND * samples.length && noise < GROUND_TOLERANCE / 2 };
}

// Wipes specks from `ink`, and what reaches in from the edge, such as a desk or a thumb.
function keepDrawing(ink, width, wipesEdges) {
  const [height, all] = [ink.length / width, regions(ink.map((value) => value > 0), width)];
  for (const region of all) region.mass = region.cells.reduce((sum, cell) => sum + ink[cell], 0);
  const holds = (outer, inner) => outer.left <= inner.left && outer.top <= inner.top && outer.right >= inner.right && outer.bottom >= inner.bottom;
  const touches = ({ left, top, right, bottom }) => !left || !top || right === width - 1 || bottom === height - 1;
  const inner = all.filter((region) => !touches(region) && region.mass > 0.0005 * ink.length);
  const isOutside = (region) => wipesEdges && touches(region) && inner.some((other) => !holds(region, other));
  const drawn = all.filter((region) => !isOutside(region));
  const least = SPECK * drawn.reduce((most, { mass }) => Math.max(most, mass), 0);
  const large = drawn.filter(({ mass }) => mass >= least);
  const edge = (side, pick) => pick(...large.map((region) => region[side]));
  const box = { left: edge("left", Math.min), top: edge("top", Math.min), right: edge("right", Math.max), bottom: edge("bottom", Math.max) };
  for (const region of all)
    if (isOutside(region) || (large.length && !holds(box, region))) for (const cell of region.cells) ink[cell] = 0;
}

// Returns `photograph` (ImageData) as ink on a `ground` that is 255 if the ink is dark, and 0 if it is light.
// Returns null for a scene, which has no plain ground.
function scanPaper({ data, width, height }) {
  const grey = Float32Array.from({ length: width * height }, (_, cell) => greyOf(data, 4 * cell));
  const onDesk = sheetOnDesk(grey, width);
  const sheet = onDesk ?? outlineOf([[0, 0], [width, 0], [width, height], [0, height]]);
  const { ground, level, noise, isPlain } = lighting(grey, width, sheet);
  if (!isPlain) return null;
  let excess = level - 127;
  grey.forEach((value, cell) => (excess += Math.abs(ground[cell] - value) > 30 ? ground[cell] - value : 0));
  const isDark = Boolean(onDesk) || (level > 40 && excess > 0);

  const room = (light) => Math.max(40, isDark ? light : 255 - light);
  const ink = grey.map((value, cell) => {
    const isOnSheet = !onDesk || sheet.depth(cell % width, Math.floor(cell / width)) < 0.95;
    return isOnSheet ? ((isDark ? 1 : -1) * (ground[cell] - value)) / room(ground[cell]) : 0;
  });
  const grain = (4 * noise) / room(level) + 0.03;
  const strength = quantile(ink.filter((value) => value > grain + 0.08), 0.9) ?? 1;
  const shadow = isDark && noise > 0.5 ? 0.25 * strength : 0; // a picture without noise is no photograph, and has none
  const floor = Math.min(Math.max(grain, shadow), strength / 2);
  ink.forEach((value, cell) => (ink[cell] = clamp((value - floor) / (strength - floor), 0, 1)));
  keepDrawing(ink, width, isDark);

  const [image, bare] = [new ImageData(width, height), isDark ? 255 : 0];
  ink.forEach((value, cell) => {
    const away = [0, 1, 2].map((channel) => data[4 * cell + channel] - bare); // so that the ink keeps its hue
    const gain = (255 * value) / Math.max(1, ...away.map(Math.abs));
    image.data.set([...away.map((each) => bare + gain * each), 255], 4 * cell);
  });
  return { image, ground: bare };
}
