// Unpacks the page, and mounts the dashboard's components in it as Streamlit would.
// All markup comes from markup.py, which escapes text.

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// The part of the address after "#" holds the view and the lesson. A notebook's frame has no address.
const linked = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
function link(name, value) {
  const params = new URLSearchParams(location.hash.slice(1));
  params.set(name, value);
  if (!window.frameElement) history.replaceState(null, "", `#${params}`);
}

const NO_PAD = "This link is a drawing challenge, but this file has no drawing pad. Ask for a file that was exported with --live.";

let content;

// Puts `markup` in `box` and mounts the views in it. Returns what unmounts them.
function present(box, markup) {
  box.innerHTML = markup;
  const cleanups = [...box.querySelectorAll("[data-view]")].map((place) => {
    const { name, data } = content.views[place.dataset.view];
    return name === "switch" ? mountSwitch(place, data) : mountComponent(place, name, data);
  });
  return () => cleanups.forEach((cleanup) => cleanup());
}

function mountSwitch(place, { label, kind, options, chosen: first }) {
  const row = add(place, "div", { class: `switch ${kind}`, role: "group", "aria-label": label });
  const body = add(place, "div");
  let cleanup = () => {};
  const choose = (chosen) => {
    cleanup();
    buttons.forEach((button, index) => (button.ariaPressed = index === chosen));
    body.style.minHeight = kind === "tabs" ? "" : `${body.offsetHeight}px`; // the page must not jump meanwhile
    cleanup = present(body, options[chosen].markup);
    setTimeout(() => (body.style.minHeight = ""), 500);
  };
  const buttons = options.map(({ label: title, picture, caption }, index) => {
    const shown = picture ? [make("img", { src: picture, alt: "" }), caption] : [title];
    const button = add(row, "button", { title, "aria-label": title }, ...shown);
    button.onclick = () => {
      choose(index);
      if (kind === "tabs") link(label.toLowerCase(), title.toLowerCase());
    };
    return button;
  });
  const asked = options.findIndex((option) => kind === "tabs" && option.label.toLowerCase() === linked(label.toLowerCase()));
  choose(asked < 0 ? first : asked);
  return () => cleanup();
}

function mountComponent(place, name, data) {
  const { style, isolated } = content.parts[name];
  const parentElement = isolated ? place.attachShadow({ mode: "open" }) : place;
  add(parentElement, "style", {}, style);
  if (name === "chart") window.plotlyLoaded ??= unpack("plotly").then((script) => add(document.head, "script", {}, script));
  let cleanup;
  // Only a slide asks for other data: another lesson. Every other event needs a server, or no answer.
  const setTriggerValue = (_, asked) => name === "slide" && setTimeout(() => place.isConnected && draw(lesson(data, asked)));
  const draw = (shown) => {
    cleanup?.();
    cleanup = COMPONENTS[name]({ data: shown, parentElement, setTriggerValue });
  };
  draw(name === "slide" ? lesson(data, { lesson: linked("lesson"), frame: null, texts: {} }) : data);
  const darkness = matchMedia("(prefers-color-scheme: dark)");
  if (name === "chart") darkness.onchange = () => draw(data);
  return () => {
    darkness.onchange = null;
    cleanup?.();
  };
}

const typedTexts = {};

function lesson({ slides }, { lesson: name, frame, texts }) {
  const slide = Object.hasOwn(slides, name) ? slides[name] : Object.values(slides)[0];
  if (name) link("lesson", slide.lesson);
  Object.assign(typedTexts, texts);
  return { ...slide, frame, texts: Object.fromEntries(slide.fields.map((field) => [field.name, typedTexts[field.name] ?? field.start])) };
}

(async () => {
  const [list, text] = (await unpack("content")).split("\n");
  const runs = JSON.parse(list);
  content = JSON.parse(text.replace(/\0(\d+)\0/g, (_, number) => runs[number]));
  await Promise.all([...document.fonts].map((font) => font.load()));
  const main = document.querySelector("main");
  let cleanup;
  const open = () => {
    cleanup?.();
    cleanup = present(main, content.body);
    if (linked("challenge") && !content.parts.pad) main.firstElementChild.after(make("p", { class: "notice", role: "alert" }, NO_PAD));
  };
  open();
  addEventListener("hashchange", open); // A link that differs only after "#" does not load the page again.
  if (window.frameElement) new ResizeObserver(() => (frameElement.style.height = `${main.offsetHeight}px`)).observe(main);
})();
