// Runs the steps that graph.py traced. Each kind of step gets its arrays once, and returns what fills `out`.

// The flat index of every element of a strided view, in reading order.
function indicesOf(shape, strides, start = 0) {
  let indices = Int32Array.of(start);
  shape.forEach((count, axis) => {
    const [outer, stride] = [indices, strides[axis]];
    indices = new Int32Array(outer.length * count);
    for (let i = 0, at = 0; i < outer.length; i++) for (let j = 0; j < count; j++) indices[at++] = outer[i] + j * stride;
  });
  return indices;
}

// Four channels at four cells at a time: each number that is loaded serves four products.
function fourChannels(x, cells, taps, weights, bias, out, channel, start) {
  const count = cells.length, length = taps.length, last = count - 1;
  const w0 = channel * length, w1 = w0 + length, w2 = w1 + length, w3 = w2 + length;
  const o0 = channel * count, o1 = o0 + count, o2 = o1 + count, o3 = o2 + count;
  for (let a = 0; a < count; a += 4) {
    const b = Math.min(a + 1, last), c = Math.min(a + 2, last), d = Math.min(a + 3, last);
    const atA = start + cells[a], atB = start + cells[b], atC = start + cells[c], atD = start + cells[d];
    let a0 = bias[channel], a1 = bias[channel + 1], a2 = bias[channel + 2], a3 = bias[channel + 3];
    let b0 = a0, b1 = a1, b2 = a2, b3 = a3, c0 = a0, c1 = a1, c2 = a2, c3 = a3, d0 = a0, d1 = a1, d2 = a2, d3 = a3;
    for (let k = 0; k < length; k++) {
      const tap = taps[k];
      const xa = x[(atA + tap) | 0], xb = x[(atB + tap) | 0], xc = x[(atC + tap) | 0], xd = x[(atD + tap) | 0];
      let w = weights[(w0 + k) | 0];
      a0 += w * xa; b0 += w * xb; c0 += w * xc; d0 += w * xd;
      w = weights[(w1 + k) | 0];
      a1 += w * xa; b1 += w * xb; c1 += w * xc; d1 += w * xd;
      w = weights[(w2 + k) | 0];
      a2 += w * xa; b2 += w * xb; c2 += w * xc; d2 += w * xd;
      w = weights[(w3 + k) | 0];
      a3 += w * xa; b3 += w * xb; c3 += w * xc; d3 += w * xd;
    }
    out[o0 + a] = a0; out[o0 + b] = b0; out[o0 + c] = c0; out[o0 + d] = d0;
    out[o1 + a] = a1; out[o1 + b] = b1; out[o1 + c] = c1; out[o1 + d] = d1;
    out[o2 + a] = a2; out[o2 + b] = b2; out[o2 + c] = c2; out[o2 + d] = d2;
    out[o3 + a] = a3; out[o3 + b] = b3; out[o3 + c] = c3; out[o3 + d] = d3;
  }
}

function oneChannel(x, cells, taps, weights, bias, out, channel, start) {
  const count = cells.length, length = taps.length;
  for (let cell = 0; cell < count; cell++) {
    const at = start + cells[cell];
    let sum = bias[channel];
    for (let k = 0; k < length; k++) sum += weights[channel * length + k] * x[at + taps[k]];
    out[channel * count + cell] = sum;
  }
}

// For each row of a matrix that is `width` wide, the places and the values that are not zero.
function sparseRows(matrix, width) {
  return Array.from({ length: matrix.length / width }, (_, row) => {
    const values = matrix.subarray(row * width, (row + 1) * width);
    return { places: Int32Array.from(values.keys()).filter((place) => values[place]), weights: values.filter(Boolean) };
  });
}

const UNARY = {
  exp: Math.exp,
  log1p: Math.log1p,
  tanh: Math.tanh,
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  // Abramowitz and Stegun 7.1.26, within 1.5e-7.
  erf(x) {
    const t = 1 / (1 + 0.3275911 * Math.abs(x));
    const series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return Math.sign(x) * (1 - series * Math.exp(-x * x));
  },
};

const STEPS = {
  image: () => () => {},

  constant({ values }, _, out) {
    out.set(values);
    return () => {};
  },

  gather({ shape, strides, start }, [x], out) {
    const indices = indicesOf(shape, strides, start);
    return () => {
      for (let i = 0; i < out.length; i++) out[i] = x[indices[i]];
    };
  },

  place({ shapes, strides, starts, fill }, parts, out) {
    out.fill(fill);
    const rows = shapes.map((shape, part) => indicesOf(shape.slice(0, -1), strides, starts[part]));
    return () =>
      parts.forEach((x, part) => {
        const [firsts, width] = [rows[part], shapes[part].at(-1)];
        for (let row = 0, from = 0; row < firsts.length; row++)
          for (let to = firsts[row], end = to + width; to < end; ) out[to++] = x[from++];
      });
  },

  convolve({ shape: [channels, height, width], kernel, sides, stride, dilation, groups, weights, bias }, [x], out) {
    const cells = indicesOf(sides, [stride[0] * width, stride[1]]);
    const taps = indicesOf([channels / groups, ...kernel], [height * width, dilation[0] * width, dilation[1]]);
    const each = bias.length / groups;
    return () => {
      for (let group = 0, channel = 0; group < groups; group++) {
        const [start, end] = [(group * x.length) / groups, (group + 1) * each];
        for (; channel + 4 <= end; channel += 4) fourChannels(x, cells, taps, weights, bias, out, channel, start);
        for (; channel < end; channel++) oneChannel(x, cells, taps, weights, bias, out, channel, start);
      }
    };
  },

  resample({ sides: [height, width], rows, columns, maximum }, [x], out) {
    const [downs, acrosses] = [sparseRows(rows, height), sparseRows(columns, width)];
    return () => {
      for (let start = 0, to = 0; start < x.length; start += height * width)
        for (const down of downs)
          for (const across of acrosses) {
            let found = maximum ? -Infinity : 0;
            for (let i = 0; i < down.places.length; i++)
              for (let j = 0; j < across.places.length; j++) {
                const value = x[start + down.places[i] * width + across.places[j]];
                found = maximum ? Math.max(found, value) : found + value * down.weights[i] * across.weights[j];
              }
            out[to++] = found;
          }
    };
  },

  unary({ name, low, high }, [x], out) {
    const [least, most, apply] = [low ?? -Infinity, high ?? Infinity, UNARY[name]];
    return () => {
      if (apply) for (let i = 0; i < out.length; i++) out[i] = apply(x[i]);
      else for (let i = 0; i < out.length; i++) out[i] = Math.min(Math.max(x[i], least), most);
    };
  },

  binary: ({ name }, [x, y], out) => () => {
    if (name === "add") for (let i = 0; i < out.length; i++) out[i] = x[i] + y[i];
    if (name === "mul") for (let i = 0; i < out.length; i++) out[i] = x[i] * y[i];
    if (name === "div") for (let i = 0; i < out.length; i++) out[i] = x[i] / y[i];
    if (name === "pow") for (let i = 0; i < out.length; i++) out[i] = x[i] ** y[i];
    if (name === "maximum") for (let i = 0; i < out.length; i++) out[i] = Math.max(x[i], y[i]);
  },
};

// Returns a function from an image (C, H, W) to every step's result. The next call overwrites those.
function buildNetwork(steps) {
  const results = steps.map(({ size }) => new Float32Array(size));
  const runs = steps.map((step, number) => STEPS[step.op](step, step.inputs.map((input) => results[input]), results[number]));
  return (image) => {
    results[0].set(image);
    for (const run of runs) run();
    return results;
  };
}
