// A list box of thumbnails cut from one sprite, each with a rim of one pixel.
// Tab enters it, arrows move, Enter or Space picks.

function tile(data, index) {
  const share = (place, count, side) => (100 * (place * (side + 2) + 1)) / (count * (side + 2) - side);
  const across = share(index % data.columns, data.columns, data.tile.width);
  const down = share(Math.floor(index / data.columns), data.rows, data.tile.height);
  const title = data.titles?.[index] ?? data.captions?.[index] ?? data.ids[index];
  const picture = make("span", { class: "picture", style: `background-position:${across}% ${down}%` });
  const caption = data.captions && make("small", {}, data.captions[index]);
  return make("div", { role: "option", "data-id": data.ids[index], title, "aria-label": title }, picture, caption);
}

// Each tile's style would parse a data URL anew, and a blob's URL is short.
function showSprite(list, dataUrl) {
  const text = atob(dataUrl.slice(dataUrl.indexOf(",") + 1));
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  URL.revokeObjectURL(list.blobUrl);
  list.blobUrl = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
  list.style.setProperty("--sprite", `url(${list.blobUrl})`);
}

function fill(list, data) {
  const options = data.ids.map((_, index) => tile(data, index));
  for (const index of data.marked) options[index].classList.add("marked");
  list.replaceChildren(...options);
  list.ariaLabel = data.label;
  showSprite(list, data.sprite);
  const { width, height } = data.tile;
  const scale = (count, side) => (100 * count * (side + 2)) / side;
  list.style.setProperty("--sheet", `${scale(data.columns, width)}% ${scale(data.rows, height)}%`);
  list.style.setProperty("--size", `${data.size}px`);
  list.style.setProperty("--aspect", width / height);
  list.style.maxHeight = data.maxHeight ? `${data.maxHeight}px` : "";
}

function select(list, id) {
  const options = [...list.children];
  const chosen = options.find((option) => option.dataset.id === id);
  for (const option of options) {
    option.ariaSelected = option === chosen;
    option.tabIndex = option === (chosen ?? options[0]) ? 0 : -1;
  }
  return chosen;
}

// Scrolls the list alone: scrollIntoView would move the page too.
function reveal(list, option) {
  const top = option.offsetTop - 4;
  const bottom = top + option.offsetHeight + 8;
  if (top < list.scrollTop || bottom > list.scrollTop + list.clientHeight) list.scrollTop = top - 1;
}

function neighbour(list, option, key) {
  const options = [...list.children];
  const perRow = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -perRow, ArrowDown: perRow }[key];
  if (step) return options[options.indexOf(option) + step] ?? option;
  return { Home: options[0], End: options.at(-1) }[key];
}

export default function ({ data, parentElement, setTriggerValue }) {
  const list = parentElement.querySelector(".gallery") ?? add(parentElement, "div", { class: "gallery", role: "listbox" });
  const hadFocus = list.matches(":focus-within");
  const content = JSON.stringify({ ...data, selected: null });
  const changed = list.content !== content;
  if (changed) fill(list, data);
  list.content = content;
  const chosen = select(list, data.selected);
  if (chosen) requestAnimationFrame(() => reveal(list, chosen)); // measuring now would force a layout
  else if (changed) list.scrollTop = 0;
  if (changed && hadFocus) (chosen ?? list.firstChild).focus({ preventScroll: true });

  const pick = (option) => {
    if (data.selected !== null) select(list, option.dataset.id);
    setTriggerValue("pick", option.dataset.id);
  };
  list.onclick = (event) => {
    const option = event.target.closest("[role=option]");
    if (option) pick(option);
  };
  list.onkeydown = (event) => {
    const option = event.target.closest("[role=option]");
    if (!option) return;
    const next = neighbour(list, option, event.key);
    if (next) {
      option.tabIndex = -1;
      next.tabIndex = 0;
      next.focus();
    } else if (event.key === "Enter" || event.key === " ") pick(option);
    else return;
    event.preventDefault();
  };
  return () => {
    URL.revokeObjectURL(list.blobUrl);
    list.content = null;
  };
}
