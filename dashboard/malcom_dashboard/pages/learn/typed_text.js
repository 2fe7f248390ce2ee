// LZW and the tNCD on typed text, so that the lessons need no server. Browser tests compare both with the core's.

const MAX_CHARACTERS = 32;
const MAX_LENGTH = 1024; // UTF-16 units, of which a family emoji takes 11
const SPACE = /^[\p{White_Space}\x1c-\x1f]+$/u;
const TRANSLATIONS = {
  exact: (character) => character,
  caseless: (character) => character.toLowerCase(),
  kind: (character) => (/^\p{L}/u.test(character) ? "a" : /^\p{N}/u.test(character) ? "1" : "·"),
  spaces: (character) => (SPACE.test(character) ? " " : "•"),
};

// The first few characters as a reader counts them, with accents and joined emoji in one piece, and whether there were more.
function clipText(text) {
  const found = Array.from(new Intl.Segmenter().segment(text.toWellFormed().normalize("NFC")), ({ segment }) => segment);
  return [found.slice(0, MAX_CHARACTERS), found.length > MAX_CHARACTERS];
}

// The dictionary starts as the string's own alphabet.
function compress(string) {
  const alphabet = [...new Set(string)];
  return { alphabet, phrases: lzwPhrases(string.map((character) => alphabet.indexOf(character)), alphabet.length) };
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
