// LZW and the tNCD on typed text, so that the lessons need no server.
// It is malcom/lessons/strings.py in JavaScript, and tests/browser/test_learn.py holds the two together.

const FLAG_LETTER = /^[\u{1F1E6}-\u{1F1FF}]$/u;
const ATTACHES = /[\p{M}\u200d\u{1F3FB}-\u{1F3FF}\u{E0020}-\u{E007F}]/u;
const SPACE = /^[\p{White_Space}\x1c-\x1f]+$/u;
const TRANSLATIONS = {
  exact: (character) => character,
  caseless: (character) => character.toLowerCase(),
  kind: (character) => (/^\p{L}/u.test(character) ? "a" : /^\p{N}/u.test(character) ? "1" : "·"),
  spaces: (character) => (SPACE.test(character) ? " " : "•"),
};

// Accents, skin tones and joined emoji stay in one piece. Returns the first few, and whether there were more.
function clipText(text, limits) {
  const points = [...text].map((point) => (point.isWellFormed() ? point : "?"));
  const found = [];
  for (const point of points.slice(0, limits.codePoints).join("").normalize("NFC")) {
    const last = found.at(-1);
    const continues = last && (FLAG_LETTER.test(point) ? FLAG_LETTER.test(last) : ATTACHES.test(point) || last.endsWith("\u200d"));
    if (continues) found[found.length - 1] += point;
    else found.push(point);
  }
  return [found.slice(0, limits.characters), found.length > limits.characters || points.length > limits.codePoints];
}

// The dictionary starts as the string's own alphabet. The last phrase has no `newCode`.
function compress(string) {
  const alphabet = [...new Set(string)];
  const dictionary = new Map();
  const phrases = [];
  let [start, code] = [0, 0];
  for (let position = 1; position < string.length; position++) {
    const key = `${code} ${string[position]}`;
    if (dictionary.has(key)) code = dictionary.get(key);
    else {
      dictionary.set(key, alphabet.length + dictionary.size);
      phrases.push({ start, length: position - start, code, newCode: dictionary.get(key) });
      [start, code] = [position, alphabet.indexOf(string[position])];
    }
  }
  if (string.length) phrases.push({ start, length: string.length - start, code, newCode: null });
  return { alphabet, phrases };
}

// Where LZW starts each code in `string`. The last code of `before` may run on into it.
const codeStarts = (before, string) =>
  compress([...before, ...string]).phrases.map(({ start }) => start - before.length).filter((start) => start >= 0);

function compareStrings(first, second, translation) {
  const both = [first, second].map((string) => string.map(TRANSLATIONS[translation]));
  const [x, y] = both.map((characters, side) => ({
    characters,
    alone: codeStarts([], characters),
    after: codeStarts(both[1 - side], characters),
  }));
  const [after, alone] = ["after", "alone"].map((kind) => Math.max(x[kind].length, y[kind].length));
  return { x, y, after, alone, tncd: after / alone };
}
