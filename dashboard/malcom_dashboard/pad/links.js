// Challenges and results as text for a link. A link holds no score: whoever opens it computes the verdicts again.
// A code is a line of JSON and then any pixels, deflated (which adds a checksum), in base64url.

const LINK_FORMAT = 1;
const SHORT_CODE = 1500; // letters. Up to here a sample goes by its pixels, so that the link needs nothing else.
const MAX_CODE = 6000;
const MAX_SENTENCE = 200;
const MAX_STROKE_POINTS = 6000;
const DAMAGED = "This link is damaged: it was cut short or changed on its way. Ask for it again.";

const through = async (bytes, stream) => new Uint8Array(await new Response(new Blob([bytes]).stream().pipeThrough(stream)).arrayBuffer());
function expect(condition, message = DAMAGED) {
  if (!condition) throw new Error(message);
}

async function toCode(header, pixels = []) {
  const bytes = await through(await new Blob([JSON.stringify(header), "\n", Uint8Array.from(pixels)]).arrayBuffer(), new CompressionStream("deflate"));
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")).replace(/=/g, "").replace(/\+/g, "-").replace(/\//g, "_");
}

async function fromCode(code) {
  try {
    // A mail program may break the line, and a sentence may end in a full stop.
    const letters = code.replace(/[^\w-]/g, "").replace(/-/g, "+").replace(/_/g, "/");
    expect(letters.length <= MAX_CODE);
    const bytes = await through(Uint8Array.from(atob(letters), (letter) => letter.charCodeAt(0)), new DecompressionStream("deflate"));
    const end = bytes.indexOf(10);
    return [{ ...JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))) }, bytes.subarray(end + 1)];
  } catch {
    throw new Error(DAMAGED);
  }
}

// Pixels go as their difference from those of `against`, which is mostly 0.
const differences = (pixels, against) => Uint8ClampedArray.from(pixels).map((value, at) => value ^ Math.round(against?.[at] ?? 0));

// `sources` are those that the receiver has too, and that a link can name.
async function pictureCode(header, { picture: { source, strokes }, prepares, pixels }, sources, against) {
  const isBlank = source.id === "blank" && !strokes.length;
  const flat = isBlank ? null : await toCode(header, differences(pixels, against));
  if (flat?.length <= SHORT_CODE) return flat;
  const steps = strokes.map(({ ink, brush, points }) => [ink, brush, points.map((value, at) => value - (points[at - 2] ?? 0))]);
  const canName = sources.includes(source) && steps.flat(2).length <= 2 * MAX_STROKE_POINTS;
  const named = canName ? await toCode({ ...header, source: source.id, steps, prepares }) : null;
  const [code] = [flat, named].filter(Boolean).sort((a, b) => a.length - b.length);
  expect(code.length <= MAX_CODE, "This picture has too much detail for a link. Start from a sample or a blank sheet, and draw less.");
  return code;
}

function pictureFrom({ source: id, steps, prepares }, bytes, sources, frame, against) {
  if (id === undefined) {
    expect(bytes.length === frame.height * frame.width * frame.channels);
    return { picture: { source: { name: "The picture in the link", pixels: differences(bytes, against) }, strokes: [] }, prepares: true };
  }
  const source = sources.find((each) => each.id === id);
  expect(source, "This link starts from a sample that is not here. Open it in the file, or on the OOD set, for which it was made.");
  expect(Array.isArray(steps) && steps.flat(2).length <= 2 * MAX_STROKE_POINTS);
  const strokes = steps.map((step) => {
    const [ink, brush, moves] = Array.isArray(step) ? step : [];
    const isInk = ink === null || Object.keys(INKS).slice(0, frame.channels === 1 ? 3 : undefined).includes(ink);
    expect(isInk && Number.isInteger(brush) && BRUSHES[brush] && Array.isArray(moves) && moves.length % 2 === 0);
    const points = [];
    for (const move of moves) points.push((points.at(-2) ?? 0) + move);
    expect(points.every((value) => Number.isInteger(value) && value >= 0 && value <= STROKE_GRID));
    return { ink, brush, points };
  });
  return { picture: { source, strokes }, prepares: prepares !== false };
}

// The rate goes along, so that everyone is held to the same thresholds.
function challengeCode({ sentence, goal, rate, start }, { network }, sources) {
  return pictureCode({ format: LINK_FORMAT, network: [network.mark, network.name.slice(0, 60)], sentence, goal, rate }, start, sources);
}

async function challengeFrom(code, data, sources) {
  const [header, bytes] = await fromCode(code);
  const { format, network, sentence, goal, rate } = header;
  expect(!(format > LINK_FORMAT), "This link was made by a newer version of MALCOM Explorer.");
  expect(format === LINK_FORMAT && Array.isArray(network) && typeof sentence === "string" && goal && typeof goal === "object");
  const [mark, name] = [network[0], String(network[1]).slice(0, 60)];
  const other = name === data.network.name.slice(0, 60) ? `other weights of “${name}”` : `another network, “${name}”`;
  expect(mark === data.network.mark, `This challenge was made for ${other}. Here the network is “${data.network.name}”.`);

  const isShare = (value) => typeof value === "number" && value > 0 && value <= 1;
  const isVerdict = (name) => typeof goal[name] === "boolean" && data.detectors.some((each) => each.name === name);
  const checks = { class: (value) => Number.isInteger(value) && value >= 0 && value < data.classes.length, sure: isShare, change: isShare };
  const asked = Object.keys(goal);
  expect(asked.length && asked.every((key) => (Object.hasOwn(checks, key) ? checks[key](goal[key]) : isVerdict(key))));
  if (asked.some(isVerdict)) {
    const isPossible = data.rate && isShare(rate) && rate < 1 && rate >= 1 / (data.detectors[0].normal.length + 1);
    expect(isPossible, "This challenge needs verdicts at a false-alarm rate for which there are too few calibration images here.");
  }
  return { sentence: sentence.slice(0, MAX_SENTENCE), goal, rate: asked.some(isVerdict) ? rate : data.rate, start: pictureFrom(header, bytes, sources, data.frame) };
}

// A short name for a code, by which a teacher sees that a result is for the challenge that was set.
function codeMark(code) {
  let hash = 0x811c9dc5;
  for (const letter of code.replace(/[^\w-]/g, "")) hash = Math.imul(hash ^ letter.charCodeAt(0), 0x01000193);
  return (hash >>> 0).toString(36).toUpperCase().padStart(6, "0").slice(-6);
}
