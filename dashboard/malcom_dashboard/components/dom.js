// How every component builds its elements.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "circle", "text", "metadata"]);

// Strings among the children become text nodes, so names stay text.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return assign(node, attributes);
}

function assign(node, attributes) {
  for (const [name, value] of Object.entries(attributes))
    if (value !== null && value !== undefined) node.setAttribute(name, value);
  return node;
}

const add = (parent, ...element) => parent.appendChild(make(...element));

// The style sheets use the same width.
const isPhone = () => matchMedia("(max-width: 640px)").matches;
