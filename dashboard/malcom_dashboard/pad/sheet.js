// The picture under the pen, and what the network gets of it.
//
// A picture is { source, strokes }, and never changes but for its last stroke. A source has either
//   pixels: an input of the network, such as a sample; or
//   image: an ImageData of the sheet's size. With a `ground` (255 or 0) it is paper work, and `scan` is its clean form.
// Strokes are painted here and not by the canvas, so that a link gives the same pixels in every browser.

const SHEET_SIDE = 448;
const STROKE_GRID = 1023; // a stroke's points are whole numbers up to this
const BRUSHES = [0.035, 0.09, 0.2]; // of the sheet's side
const INKS = {
  Black: [0, 0, 0], Grey: [128, 128, 128], White: [255, 255, 255],
  Red: [226, 56, 48], Yellow: [250, 204, 40], Green: [46, 160, 70], Blue: [44, 104, 226],
};
const VISIBLE_INK = 40; // as in paper.py
const MAX_PHOTOGRAPH_BYTES = 100e6;
const MAX_PHOTOGRAPH_PIXELS = 210e6;

class Sheet {
  // `frame` has the network's height, width and channels, how it frames a picture, and `paper`.
  constructor(frame) {
    this.frame = frame;
    this.scale = Math.max(1, Math.floor(SHEET_SIDE / Math.max(frame.height, frame.width)));
    this.image = new ImageData(frame.width * this.scale, frame.height * this.scale);
    const white = new ImageData(this.image.width, this.image.height);
    white.data.fill(255);
    this.blank = { id: "blank", name: "A blank sheet", image: white, ...(frame.paper && { scan: white, ground: 255 }) };
  }

  // `prepares` says whether paper work is cleaned, inverted and centred.
  lay(picture, prepares) {
    const { pixels, image, scan, ground } = picture.source;
    Object.assign(this, { picture, isPrepared: prepares && Boolean(scan) });
    this.under = pixels ? toImage(pixels, this.frame, this.scale) : this.isPrepared ? scan : image;
    this.ground = ground ?? (this.frame.paper ? 0 : undefined); // without one, the eraser brings back what was there
    this.image.data.set(this.under.data);
    for (const stroke of picture.strokes) for (let at = 0; at < stroke.points.length; at += 2) this.paint(stroke, at);
  }

  // Paints the part of `stroke` that ends at its point `at`.
  paint({ ink, brush, points }, at) {
    const { data, width, height } = this.image;
    const place = (index) => [(points[index] * width) / STROKE_GRID, (points[index + 1] * height) / STROKE_GRID];
    const [[x0, y0], [x1, y1]] = [place(Math.max(0, at - 2)), place(at)];
    const [dx, dy, radius] = [x1 - x0, y1 - y0, (BRUSHES[brush] * Math.min(width, height)) / 2];
    const colour = INKS[ink] ?? (this.ground === undefined ? null : Array(3).fill(this.ground));
    const span = (a, b, size) => [Math.max(0, Math.floor(Math.min(a, b) - radius - 1)), Math.min(size, Math.ceil(Math.max(a, b) + radius + 1))];
    const [[left, right], [top, bottom]] = [span(x0, x1, width), span(y0, y1, height)];
    for (let y = top; y < bottom; y++)
      for (let x = left; x < right; x++) {
        const [px, py] = [x + 0.5 - x0, y + 0.5 - y0];
        const along = clamp((px * dx + py * dy) / (dx * dx + dy * dy || 1), 0, 1);
        const [offX, offY] = [px - along * dx, py - along * dy];
        const cover = Math.min(1, radius + 0.5 - Math.sqrt(offX * offX + offY * offY));
        if (cover <= 0) continue;
        for (let index = 4 * (y * width + x), channel = 0; channel < 3; channel++, index++)
          data[index] += cover * ((colour ? colour[channel] : this.under.data[index]) - data[index]);
      }
  }

  get isLight() {
    const { data } = this.under;
    let sum = 0;
    for (let at = 0; at < data.length; at += 4) sum += data[at + 1] - 128;
    return this.ground === undefined ? sum > 0 : this.ground > 0;
  }

  // The network's input: height × width × channels, from 0 to 255.
  input() {
    const { source, strokes } = this.picture;
    if (source.pixels && !strokes.length) return source.pixels;
    if (!this.isPrepared) return this.average(0, 0, this.scale);
    const pixels = this.average(...this.centring(source === this.blank ? 1 / 3 : 1 / 12), this.ground > 0);
    if (source === this.blank) return pixels;
    // A pen's line is thinner than a pixel, and so would arrive faint.
    const gain = Math.min(8, this.frame.paper.brightness / quantile(pixels.filter((value) => value > 8), 0.9)) || 1;
    return pixels.map((value) => gain * value);
  }

  // The left, top and step of the window that gives the ink the normal images' size and place.
  centring(leastShare) {
    const [{ data, width, height }, { paper, ...frame }, ground] = [this.image, this.frame, this.ground];
    let [left, top, right, bottom, mass, sumX, sumY] = [width, height, 0, 0, 0, 0, 0];
    for (let y = 0, at = 0; y < height; y++)
      for (let x = 0; x < width; x++, at += 4) {
        const ink = ground ? 255 - Math.min(data[at], data[at + 1], data[at + 2]) : Math.max(data[at], data[at + 1], data[at + 2]);
        if (ink <= VISIBLE_INK) continue;
        if (x < left) left = x;
        if (x >= right) right = x + 1;
        if (y < top) top = y;
        bottom = y + 1;
        mass += ink;
        sumX += ink * (x + 0.5);
        sumY += ink * (y + 0.5);
      }
    if (!mass) return [0, 0, this.scale];
    const step = Math.max((right - left) / frame.width, (bottom - top) / frame.height, leastShare * this.scale) / paper.extent;
    const start = (low, high, weighted, cells, share) =>
      clamp((paper.byMass ? weighted / mass : (low + high) / 2) - share * cells * step, high - cells * step, low);
    return [start(left, right, sumX, frame.width, paper.centre[0]), start(top, bottom, sumY, frame.height, paper.centre[1]), step];
  }

  // The mean of each square of `step` pixels. Inverting turns lightness over, and keeps the hue.
  average(left, top, step, inverts = false) {
    const [{ data, width, height }, frame] = [this.image, this.frame];
    const pixels = new Uint8ClampedArray(frame.height * frame.width * frame.channels);
    const edges = (start, cell) => [Math.round(start + cell * step), Math.max(Math.round(start + cell * step) + 1, Math.round(start + (cell + 1) * step))];
    for (let row = 0, cell = 0; row < frame.height; row++)
      for (let column = 0; column < frame.width; column++, cell++) {
        const [[x0, x1], [y0, y1]] = [edges(left, column), edges(top, row)];
        let [red, green, blue] = [0, 0, 0];
        for (let y = Math.max(0, y0); y < Math.min(height, y1); y++)
          for (let at = 4 * (y * width + Math.max(0, x0)), end = 4 * (y * width + Math.min(width, x1)); at < end; at += 4) {
            const r = data[at], g = data[at + 1], b = data[at + 2];
            const shift = inverts ? 255 - Math.max(r, g, b) - Math.min(r, g, b) : 0;
            red += r + shift;
            green += g + shift;
            blue += b + shift;
          }
        const area = (x1 - x0) * (y1 - y0);
        if (frame.channels === 1) pixels[cell] = red / area; // such a sheet holds only greys
        else pixels.set([red / area, green / area, blue / area], 3 * cell);
      }
    return pixels;
  }

  // Returns the source for a picture file. Throws an Error that names the file and the cause.
  async photograph(file, name = file.name) {
    const picture = await decodePicture(file, name);
    const [{ width, height }, frame] = [this.image, this.frame];
    const [across, down] = [width / picture.width, height / picture.height];
    const fits = { crop: Math.max(across, down), pad: Math.min(across, down) }[frame.framing];
    const ground = frame.paper && isLightOnClear(picture) ? "#000" : "#fff";
    const isSmall = picture.width <= 2 * frame.width;
    const whole = (x, y) => resized(picture, picture.width * x, picture.height * y, ground, isSmall, frame.channels);
    const image = placed(whole(frame.zoom * (fits ?? across), frame.zoom * (fits ?? down)), width, height, `rgb(${frame.fill})`);
    if (!frame.paper) return { name, image };
    const contained = whole(Math.min(across, down), Math.min(across, down));
    const scanned = scanPaper(contained.getContext("2d").getImageData(0, 0, contained.width, contained.height));
    // A light picture on black of the network's own size is like a sample, and stays where it is.
    if (!scanned || (!scanned.ground && picture.width === frame.width && picture.height === frame.height)) return { name, image };
    contained.getContext("2d").putImageData(scanned.image, 0, 0);
    return { name, image, ground: scanned.ground, scan: placed(contained, width, height, scanned.ground ? "#fff" : "#000") };
  }
}

// An input of the network as an ImageData, `scale` times as large.
function toImage(pixels, { height, width, channels }, scale = 1) {
  const image = new ImageData(width * scale, height * scale);
  const { data } = image;
  const next = channels === 1 ? 0 : 1;
  for (let y = 0, at = 0; y < height * scale; y++)
    for (let x = 0; x < width * scale; x++, at += 4) {
      const from = channels * (Math.floor(y / scale) * width + Math.floor(x / scale));
      data[at] = pixels[from];
      data[at + 1] = pixels[from + next];
      data[at + 2] = pixels[from + 2 * next];
      data[at + 3] = 255;
    }
  return image;
}

function showImage(canvas, image) {
  if (canvas.width !== image.width || canvas.height !== image.height) Object.assign(canvas, { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// The browser turns it upright, and tells its size before it decodes the pixels.
async function decodePicture(file, name) {
  if (file.size > MAX_PHOTOGRAPH_BYTES) throw new Error(`${name} is larger than the limit of ${MAX_PHOTOGRAPH_BYTES / 1e6} MB.`);
  const picture = Object.assign(new Image(), { src: URL.createObjectURL(file) });
  await new Promise((done) => (picture.onload = picture.onerror = done));
  URL.revokeObjectURL(picture.src);
  const { naturalWidth: width, naturalHeight: height } = picture;
  if (!width || !height) throw new Error(`${name} is damaged, or is not a picture that this browser reads. JPEG and PNG always work.`);
  if (width * height > MAX_PHOTOGRAPH_PIXELS)
    throw new Error(`${name} has ${width}×${height} pixels, over the limit of ${MAX_PHOTOGRAPH_PIXELS / 1e6} million.`);
  return picture;
}

function blankPen(width, height, colour) {
  const side = (length) => clamp(Math.round(length), 1, 8192);
  const pen = make("canvas", { width: side(width), height: side(height) }).getContext("2d", { willReadFrequently: true });
  Object.assign(pen, { fillStyle: colour }).fillRect(0, 0, pen.canvas.width, pen.canvas.height);
  return pen;
}

// Light ink on a transparent ground would vanish on white.
function isLightOnClear(picture) {
  const pen = blankPen(64, 64, "transparent");
  pen.drawImage(picture, 0, 0, 64, 64);
  const { data } = pen.getImageData(0, 0, 64, 64);
  let lightness = 0;
  for (let at = 0; at < data.length; at += 4) lightness += data[at + 3] * (greyOf(data, at) - 170);
  return lightness > 0;
}

// A canvas of `picture` on `ground`. It shrinks by halves, since one large step would skip thin lines.
function resized(picture, width, height, ground, isSmall, channels) {
  let shown = picture;
  for (const factor of [4, 2, 1].filter((each) => each === 1 || each * width < picture.width)) {
    const pen = blankPen(factor * width, factor * height, ground);
    Object.assign(pen, { imageSmoothingEnabled: !isSmall, imageSmoothingQuality: "high" }).drawImage(shown, 0, 0, pen.canvas.width, pen.canvas.height);
    shown = pen.canvas;
  }
  if (channels > 1) return shown;
  const image = shown.getContext("2d").getImageData(0, 0, shown.width, shown.height);
  for (let at = 0; at < image.data.length; at += 4) image.data.fill(greyOf(image.data, at), at, at + 3);
  return showImage(shown, image);
}

function placed(canvas, width, height, ground) {
  const pen = blankPen(width, height, ground);
  pen.drawImage(canvas, Math.round((width - canvas.width) / 2), Math.round((height - canvas.height) / 2));
  return pen.getImageData(0, 0, width, height);
}
