// Paints the map's dots and thumbnails, and fetches the thumbnails that are wanted.

const THUMBNAILS_AT_ONCE = 24;
const THUMBNAILS_KEPT = 2500;
const CELL = 4; // pixels: how finely the room that thumbnails take is tracked
const BESIDE = [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [1, 1], [-1, 1], [1, -1], [-1, -1]];

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));

class Thumbnails {
  constructor(url, onChange) {
    Object.assign(this, { url, onChange, known: new Map(), wanted: [], isBusy: false });
  }

  // One request at a time, so that a view that was only passed through costs little.
  async want(rows) {
    this.wanted = rows;
    const missing = rows.filter((row) => !this.known.has(row)).slice(0, THUMBNAILS_AT_ONCE);
    if (this.isBusy || !missing.length) return;
    this.isBusy = true;
    await this.fetch(missing);
    const inUse = new Set(this.wanted);
    for (const row of this.known.keys()) if (this.known.size > THUMBNAILS_KEPT && !inUse.has(row)) this.known.delete(row);
    this.isBusy = false;
    this.want(this.wanted);
    this.onChange();
  }

  async fetch(rows) {
    try {
      const answer = await fetch(`${this.url}/thumbnails?rows=${rows}`);
      if (!answer.ok && rows.length > 1) return await Promise.all(rows.map((row) => this.fetch([row]))); // one file may be gone
      const decode = async ({ name, url }, index) => {
        const image = make("img", { src: url, alt: "" });
        await image.decode();
        this.known.set(rows[index], { name, image });
      };
      await Promise.all((await answer.json()).map(decode));
    } catch {
      for (const row of rows) this.known.set(row, null);
    }
  }

  retry() {
    for (const [row, found] of this.known) if (!found) this.known.delete(row);
  }
}

// The pixels of a disc or ring, as offsets in a picture of this width and the share of each that is covered.
function stamp(radius, hole, width, opacity) {
  const [offsets, shares, reach] = [[], [], Math.ceil(radius)];
  for (let y = -reach; y <= reach; y++)
    for (let x = -reach; x <= reach; x++) {
      const distance = Math.hypot(x, y);
      const share = Math.min(1, radius + 0.5 - distance, hole ? distance + 0.5 - hole : 1);
      if (share < 0.1) continue;
      offsets.push(4 * (y * width + x));
      shares.push(share * opacity);
    }
  return { offsets, shares, reach };
}

// Written straight into the pixels, because a canvas takes many times longer over 50,000 circles.
function paintDots(context, scene) {
  const { width, height } = context.canvas;
  const { visible, xs, ys, ratio, room, shades, palette, isLit, marked } = scene;
  const picture = context.createImageData(width, height);
  const bytes = picture.data;
  new Uint32Array(bytes.buffer).fill(new Uint32Array(Uint8Array.of(...channels(scene.paper), 255).buffer)[0]);
  const colours = palette.map(channels);
  const press = ({ offsets, shares, reach }, row, colour) => {
    const x = Math.round(xs[row] * ratio), y = Math.round(ys[row] * ratio);
    if (x < reach || y < reach || x >= width - reach || y >= height - reach) return;
    for (let index = 0; index < offsets.length; index++) {
      const at = 4 * (y * width + x) + offsets[index], share = shares[index];
      bytes[at] += (colour[0] - bytes[at]) * share;
      bytes[at + 1] += (colour[1] - bytes[at + 1]) * share;
      bytes[at + 2] += (colour[2] - bytes[at + 2]) * share;
    }
  };
  const radius = ratio * clamp(0.75 * Math.sqrt(room), 1, 4.5);
  const dot = stamp(radius, 0, width, 0.85), ring = stamp(radius + 2.2 * ratio, radius + ratio, width, 0.9);
  const paper = channels(scene.paper), ringColour = channels(scene.markColour);
  const pale = colours.map((colour) => colour.map((value, index) => 0.2 * value + 0.8 * paper[index]));
  for (const row of visible) if (!isLit(row)) press(dot, row, pale[shades[row]]);
  for (const row of visible) if (isLit(row)) press(dot, row, colours[shades[row]]);
  for (const row of visible) if (marked[row] && isLit(row)) press(ring, row, ringColour);
  context.putImageData(picture, 0, 0);
}

// Thumbnails that do not overlap: a few among the dots from afar, and all from near.
// Those `before` keep their turn, so that moving the map does not swap them.
function chooseTiles({ visible, xs, ys, width, height, room, isLit, current }, before) {
  const size = clamp(0.6 * room, width < 500 ? 36 : 44, Math.min(128, width / 4));
  const apart = size * clamp(2.1 - room / 16, 1.04, 2);
  const margin = 2 * size;
  const cell = (position) => Math.floor((position + margin) / CELL);
  const columns = cell(width + margin) + 1, lines = cell(height + margin) + 1;
  const taken = new Uint8Array(columns * lines);
  const places = room > 2.5 * size ? BESIDE : BESIDE.slice(0, 1); // near copies lie on one spot, and so go side by side
  const tiles = new Map();
  const offer = (row) => {
    for (const place of places) {
      const x = xs[row] + place[0] * (apart + CELL), y = ys[row] + place[1] * (apart + CELL);
      if (x < -size || y < -size || x > width + size || y > height + size) continue;
      if (taken[cell(y) * columns + cell(x)] || tiles.has(row)) continue;
      const left = Math.max(0, cell(x - apart)), right = Math.min(columns, cell(x + apart) + 1);
      for (let line = Math.max(0, cell(y - apart)); line <= cell(y + apart); line++)
        taken.fill(1, line * columns + left, line * columns + right);
      return tiles.set(row, { x, y, size });
    }
  };
  if (current !== null) offer(current);
  for (const lit of [true, false])
    for (const rows of [before.keys(), visible]) for (const row of rows) if (isLit(row) === lit) offer(row);
  return tiles;
}

function paintTiles(context, scene, tiles, thumbnails) {
  const box = (x, y, width, height, rim, colour) => {
    context.fillStyle = colour;
    context.beginPath();
    context.roundRect(x - width / 2 - rim, y - height / 2 - rim, width + 2 * rim, height + 2 * rim, rim + 1);
    context.fill();
  };
  context.setTransform(scene.ratio, 0, 0, scene.ratio, 0, 0);
  for (const [row, { x, y, size }] of [...tiles].reverse()) {
    const image = thumbnails.known.get(row)?.image;
    if (!image) continue;
    const scale = (size - 4) / Math.max(image.width, image.height);
    const shape = [x, y, image.width * scale, image.height * scale];
    if (row === scene.current) box(...shape, 7, scene.accent);
    else if (scene.marked[row] && scene.isLit(row)) box(...shape, 5, scene.markColour);
    box(...shape, 3, scene.paper);
    context.globalAlpha = scene.isLit(row) || row === scene.current ? 1 : 0.25;
    box(...shape, 2, scene.palette[scene.shades[row]]);
    context.drawImage(image, x - shape[2] / 2, y - shape[3] / 2, shape[2], shape[3]);
    context.globalAlpha = 1;
  }
}
