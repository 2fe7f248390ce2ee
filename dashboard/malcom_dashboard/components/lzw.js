// LZW, as malcom/compression/lzw.py defines it. Browser tests compare the two.

let lzwTrie = new Int32Array(0); // at (code × levels + symbol), the code of that longer phrase, or 0

// The number of codes for `symbols`, from an alphabet of `levels`. `emit` is told each code and where it ends.
function lzwLength(symbols, levels, emit) {
  if (!symbols.length) return 0;
  const size = (levels + symbols.length) * levels;
  const trie = lzwTrie.length < size ? (lzwTrie = new Int32Array(size)) : lzwTrie.fill(0, 0, size);
  let code = symbols[0], next = levels;
  for (let position = 1; position < symbols.length; position++) {
    const key = code * levels + symbols[position];
    if (trie[key]) code = trie[key];
    else {
      emit?.(code, position);
      trie[key] = next++;
      code = symbols[position];
    }
  }
  emit?.(code, symbols.length);
  return next - levels + 1;
}

// Each phrase's `newCode` is the entry made of it and the symbol after it. The last phrase makes none.
function lzwPhrases(symbols, levels) {
  const phrases = [];
  let start = 0;
  lzwLength(symbols, levels, (code, end) => {
    phrases.push({ start, length: end - start, code, newCode: end < symbols.length ? levels + phrases.length : null });
    start = end;
  });
  return phrases;
}
