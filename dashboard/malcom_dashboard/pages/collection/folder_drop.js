// A folder becomes a tar file whose parts stay on disk until they are sent.

const BLOCK = 512;
const bytes = (text) => new TextEncoder().encode(text);

function member(type, content) {
  const header = new Uint8Array(BLOCK);
  const write = (place, text) => header.set(bytes(text), place);
  write(0, "file");
  write(100, "0000644");
  write(124, content.size.toString(8).padStart(11, "0"));
  write(148, " ".repeat(8) + type);
  write(257, "ustar  ");
  write(148, `${header.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0")}\0`);
  return [header, content, new Uint8Array(-content.size & (BLOCK - 1))];
}

// A member of type L holds the name of the next one, at any length.
function tar(name, files) {
  const parts = files.flatMap(([path, file]) => [...member("L", new Blob([path, "\0"])), ...member("0", file)]);
  return new File([...parts, new Uint8Array(2 * BLOCK)], name);
}

const promised = (owner, method) => new Promise((resolve, reject) => owner[method](resolve, reject));

async function walk(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await promised(entry, "file")]];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await promised(reader, "readEntries")).length; )
    found.push(...(await Promise.all(some.map(walk))));
  return found.flat();
}

export default function ({ data, parentElement }) {
  const send = (files) => {
    const [input, transfer] = [document.querySelector(`${data.box} input[type=file]`), new DataTransfer()];
    if (!input || !files.length) return;
    for (const file of files) transfer.items.add(file);
    input.dataset.sending = "";
    input.files = transfer.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  };
  const chooser = (label, isFolder) => {
    const button = make("button", {}, label);
    button.onclick = () => {
      const input = make("input", { type: "file", webkitdirectory: isFolder ? "" : null });
      input.onchange = () => {
        const files = [...input.files];
        send(isFolder ? [tar(data.name, files.map((file) => [file.webkitRelativePath, file]))] : files);
      };
      input.click();
    };
    return button;
  };
  const veil = make("div", { class: "veil", popover: "manual" }, "Drop a folder or a zip of images");
  const line = make("p", {}, make("span", {}, data.invitation), chooser("a folder", true), chooser("a zip", false));
  parentElement.querySelector(".folder-drop")?.remove();
  add(parentElement, "div", { class: "folder-drop" }, line, veil);

  const listening = new AbortController();
  const onFiles = (type, listener) => {
    const relay = (event) => {
      const isOverOtherBox = event.target.closest?.("section:has(> input[type=file])") && !event.target.closest(data.box);
      if (isOverOtherBox || !event.dataTransfer?.types.includes("Files")) return veil.togglePopover(false);
      event.preventDefault();
      event.stopPropagation();
      listener(event);
    };
    addEventListener(type, relay, { capture: true, signal: listening.signal });
  };
  onFiles("dragenter", () => {});
  onFiles("dragover", () => veil.togglePopover(true));
  onFiles("dragleave", (event) => event.relatedTarget || veil.togglePopover(false));
  onFiles("drop", async ({ dataTransfer }) => {
    veil.togglePopover(false);
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    if (entries.every((entry) => entry.isFile)) send([...dataTransfer.files]);
    else send([tar(data.name, (await Promise.all(entries.map(walk))).flat())]);
  });
  parentElement.stopListening?.();
  return (parentElement.stopListening = () => listening.abort());
}
