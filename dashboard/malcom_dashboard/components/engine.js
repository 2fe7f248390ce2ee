// Runs a pair's network and detectors in a worker. malcom_dashboard/engine writes the worker's script.

// The inverse of `engine.packed`: the same value, with typed arrays in it.
function unpackArrays(value) {
  if (Array.isArray(value)) return value.map(unpackArrays);
  if (value === null || typeof value !== "object") return value;
  if (!("base64" in value)) return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, unpackArrays(each)]));
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new { uint8: Uint8Array, int32: Int32Array, float32: Float32Array, float64: Float64Array }[value.type](bytes.buffer);
}

// Takes what `engine.served` or `engine.embedded` gave. The page keeps one worker, for the newest network.
// `run` gives null if a newer call came before its turn.
function startEngine({ url, script }) {
  const run = (pixels, rate = null) => new Promise((resolve, reject) => current().ask({ request: { pixels: pixels.slice(), rate }, resolve, reject }));
  const current = () => {
    if (window.malcomEngine?.source !== (url ?? script)) {
      window.malcomEngine?.stop();
      window.malcomEngine = openWorker(url, script);
    }
    return window.malcomEngine;
  };
  current();
  return { run };
}

function openWorker(url, script) {
  const address = url ?? URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  const worker = new Worker(address);
  let [running, waiting] = [null, null];
  const startNext = () => {
    [running, waiting] = [waiting, null];
    if (running) worker.postMessage(running.request);
  };
  const handle = {
    source: url ?? script,
    ask(job) {
      waiting?.resolve(null);
      waiting = job;
      if (!running) startNext();
    },
    stop(error) {
      worker.terminate();
      URL.revokeObjectURL(address);
      handle.source = null; // the next call starts another
      for (const job of [running, waiting]) error ? job?.reject(error) : job?.resolve(null);
    },
  };
  worker.onmessage = ({ data }) => {
    const { resolve, reject } = running;
    startNext();
    data instanceof Error ? reject(data) : resolve(data);
  };
  worker.onerror = (event) => {
    event.preventDefault();
    handle.stop(new Error(`The network could not be started in this browser. ${event.message ?? "Reload the page."}`));
  };
  return handle;
}
