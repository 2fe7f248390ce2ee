// The frames of the two lessons on typed text, made as the visitor types.

const ENTRY_SIZES = [[20, 1.45], [40, 1], [Infinity, 0.8]]; // the type, in em, for up to so many entries

const markup = (...content) => make("div", {}, ...content).innerHTML;
const classed = (tag, names, ...content) => make(tag, { class: names }, ...content);
const bold = (...content) => make("b", {}, ...content);
const slot = (name) => make("div", { "data-slot": name });
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const visible = (character) => (SPACE.test(character) ? "␣" : /^[\p{Cc}\p{Cf}]/u.test(character) ? "▯" : character);
const readout = (name, label, value) => classed("div", "readout", make("span", {}, label), make("b", { "data-value": name }, value));
// An exact tie goes to the even digit, as in Python.
const twoPlaces = (value) => (Number.isInteger(8 * value) ? (Math.round(100 * value - (8 * value % 4 === 1 ? 0.1 : 0)) / 100) : value).toFixed(2);

function lzwFrames([string], isOwnText) {
  if (!string.length) {
    const finding = markup("An empty text takes no codes: its LZW length is ", bold(0), ".");
    return { stage: markup(classed("p", "empty", "Type something above, in any script.")), frames: [{ setting: "0 of 0", finding, slots: {} }] };
  }
  const result = compress(string);
  const [, size] = ENTRY_SIZES.find(([most]) => result.alphabet.length + result.phrases.length <= most);
  const dictionary = make("div", { class: "dictionary", style: `--size:${size}em` }, slot("dictionary"));
  const stage = classed(
    "div",
    "column lzw",
    classed("p", "note", "The text, and under it the codes written"),
    make("div", { class: "tape", style: `--cells:${string.length}` }, slot("tape")),
    classed(
      "div",
      "row grow",
      classed("div", "column grow", classed("p", "note", "The dictionary: a code for each phrase"), dictionary),
      classed("div", "column", slot("counts")),
    ),
  );
  const frames = Array.from({ length: string.length + 2 }, (_, read) => lzwFrame(result, string.map(visible), read));
  // The first few characters, and the first time that a learned phrase is found and written.
  const reused = result.phrases.find(({ length }) => length > 1);
  const reuse = reused ? [reused.start + 2, reused.start + reused.length + 1] : [];
  const stops = [...frames.keys()].filter((read) => read <= 3 || reuse.includes(read) || read === frames.length - 1);
  // A visitor's own text is shown read to the end, so that the result follows the typing.
  return { stage: markup(stage), frames, stops, start: isOwnText ? frames.length - 1 : 0 };
}

// After `read` characters; one more than there are means that the last code is written too.
function lzwFrame({ alphabet, phrases }, shown, read) {
  const written = phrases.filter(({ start, length }) => start + length < read);
  const opened = written.reduce((sum, { length }) => sum + length, 0);
  const fresh = opened === read - 1 ? written.at(-1) : undefined;
  const part = (start, stop) => shown.slice(start, stop).join("");
  const quoted = (start, stop) => classed("span", "phrase", part(start, stop));

  const state = (place) => (place >= read ? "ahead" : place === read - 1 ? "newest" : place >= opened ? "open" : null);
  const codes = written.map(({ start, length, code }) => make("b", { style: `grid-column:${start + 1}/span ${length}` }, code));
  const learned = written.filter(({ newCode }) => newCode !== null).map(({ start, length }) => part(start, start + length + 1));
  const entries = [...alphabet.map(visible), ...learned];
  const used = fresh?.code ?? entries.indexOf(part(opened, read));
  const mark = (code) => (code === used ? "entry used" : code === fresh?.newCode ? "entry learned" : "entry");
  const slots = {
    tape: markup(...shown.map((character, place) => classed("span", state(place), character)), ...codes),
    dictionary: markup(...entries.map((entry, code) => classed("div", mark(code), bold(code), make("span", {}, entry)))),
    counts: markup(readout("read", "Characters read", Math.min(read, shown.length)), readout("codes", "Codes written", written.length)),
  };

  const finding = () => {
    if (!read) return [`The dictionary starts with the text’s ${counted(alphabet.length, "single character")}. Press Next to read the text.`];
    if (!fresh) return [quoted(opened, read), " is in the dictionary, so read on."];
    const write = ["write ", bold(fresh.code), " for ", quoted(fresh.start, opened)];
    if (fresh.newCode !== null)
      return [quoted(fresh.start, read), " is new: ", ...write, ", and learn ", quoted(fresh.start, read), " as ", bold(fresh.newCode), "."];
    const took = `. ${counted(shown.length, "character")} took ${counted(phrases.length, "code")}, so its `;
    const why = phrases.length < shown.length ? ". Repeats made it shorter." : ". No learned phrase came up again.";
    return ["The text ends: ", ...write, took, bold(`LZW length is ${phrases.length}`), why];
  };
  return { setting: read <= shown.length ? `${read} of ${shown.length}` : "the end", finding: markup(...finding()), slots };
}

function tncdFrames([x, y], _, { translations, inks }) {
  const names = Object.entries(translations);
  if (!x.length || !y.length) {
    const frames = names.map(([, [setting]]) => ({ setting, finding: "A distance needs two strings.", slots: {} }));
    return { stage: markup(classed("p", "empty", "Type something in both boxes.")), frames };
  }
  const frames = names.map(([translation, [setting, rule]]) => {
    const result = compareStrings(x, y, translation);
    const hasFree = [result.x, result.y].some(({ after }) => after[0] !== 0);
    const note = `Each block is one code.${hasFree ? " Bare characters share the other string’s last code." : ""}`;
    return { setting, finding: `${markup(rule)} ${tncdFinding(result)}`, slots: { note: markup(make("span", {}, note)), strings: codeBlocks(result, inks), sum: tncdFormula(result) } };
  });
  const strings = make("div", {}, classed("div", "note", slot("note")), classed("div", "strings", slot("strings")));
  return { stage: markup(classed("div", "column spread", strings, classed("div", "formula", slot("sum")))), frames };
}

function codeBlocks({ x, y }, inks) {
  const alphabet = [...new Set([...x.characters, ...y.characters])];
  const inkOf = (character) => inks[Math.round((alphabet.indexOf(character) * (inks.length - 1)) / Math.max(1, alphabet.length - 1))];
  const rows = [["x alone", x, x.alone], ["y alone", y, y.alone], ["x after y", x, x.after], ["y after x", y, y.after]];
  const style = `--cells:${Math.max(x.characters.length, y.characters.length)};--cuts:${Math.max(...rows.map((row) => row[2].length))}`;
  return markup(
    ...rows.flatMap(([label, { characters }, starts]) => {
      const blocks = [...new Set([0, ...starts])].map((start, place, cuts) => {
        const isCode = starts.includes(start);
        const cells = characters.slice(start, cuts[place + 1]).map((each) => make("i", { style: isCode ? inkOf(each) : null }, visible(each)));
        return classed("span", isCode ? "code" : "free", ...cells);
      });
      return [make("span", {}, label), make("div", { class: "cells", style }, ...blocks), make("b", { "data-value": label }, counted(starts.length, "code"))];
    }),
  );
}

function tncdFormula({ after, alone, tncd }) {
  const fraction = (kind, ...parts) => classed("span", `fraction ${kind}`, ...parts.map((part) => make("span", {}, part)));
  const equals = () => make("span", {}, "=");
  const inWords = fraction("in-words", "the larger count after the other", "the larger count alone");
  const result = make("b", { class: "result", "data-value": "tncd" }, twoPlaces(tncd));
  return markup(bold("tNCD"), equals(), inWords, equals(), fraction("", after, alone), equals(), result);
}

function tncdFinding({ x, y, after, alone, tncd }) {
  const counts = `${counted(after, "code")} against ${alone}`;
  const twins = x.characters.join("\n") === y.characters.join("\n") ? "The two are the same. " : "";
  if (tncd > 1) return markup("The other string’s phrases ", bold("mislead"), ` LZW: ${counts}. Above 1, the two have nothing in common.`);
  if (tncd === 1) return markup(twins, "Reading the other string first ", bold("saves nothing"), `: ${counts}. Near 1 means unlike.`);
  const saved = bold(`saves ${Math.round(100 * (1 - tncd))}%`);
  return markup(twins, "Reading the other string first ", saved, `: ${counts}. The lower the tNCD, the more alike the two are.`);
}

// Returns the stage, frames, start, stops and hint of a slide whose `typed` names one of these lessons.
function typedSlide({ typed, fields }, texts) {
  const clipped = fields.map(({ name }) => clipText(texts[name]));
  const isOwnText = fields.some(({ name, start }) => texts[name] !== start);
  const most = `${MAX_CHARACTERS} characters`;
  const hint = clipped.some(([, isCut]) => isCut) ? `Only the first ${most} are used` : `Up to ${most}`;
  const draw = { lzw: lzwFrames, tncd: tncdFrames }[typed.lesson];
  return { start: 0, hint, ...draw(clipped.map(([string]) => string), isOwnText, typed) };
}
