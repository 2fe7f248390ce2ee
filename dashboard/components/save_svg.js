// Draws a chart of the page again for print. Streamlit's theme lives in the layout, so that is replaced.

const WIDTH = 760, LINE = 15, INK = "#1D2130", SVG = "http://www.w3.org/2000/svg";

function printLayout(plot, title) {
  const layout = structuredClone(plot.layout);
  const font = { family: "Helvetica, Arial, sans-serif", size: 13, color: INK };
  const isCurve = layout.showlegend === false && plot.data[0].name !== undefined;
  return {
    ...layout, font, template: {}, paper_bgcolor: "#FFFFFF", plot_bgcolor: "#FFFFFF",
    width: WIDTH, height: isCurve ? 500 : layout.height + 60,
    title: { text: title, x: 0.02, y: 1, yanchor: "top", pad: { t: 14 }, font: { ...font, size: 15 } },
    margin: { l: 16, r: 16, t: isCurve || layout.showlegend === false ? 46 : 74, b: 40 },
    ...(isCurve && { showlegend: true, legend: { x: 1.02, y: 1 } }),
  };
}

async function draw(plot, title, data) {
  const layout = printLayout(plot, title);
  const height = layout.height + LINE * (data.footer.length + 1);
  const url = await window.Plotly.toImage({ data: plot.data, layout }, { format: "svg", width: WIDTH, height: layout.height });
  const page = new DOMParser().parseFromString(decodeURIComponent(url.slice(url.indexOf(",") + 1)), "image/svg+xml");
  const svg = page.documentElement;
  const add = (name, attributes, where = "append") => {
    const element = page.createElementNS(SVG, name);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    svg[where](element);
    return element;
  };
  svg.setAttribute("height", height);
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
  add("rect", { width: WIDTH, height, fill: "#FFFFFF" }, "prepend");
  add("metadata", {}, "prepend").textContent = JSON.stringify(data.facts);
  data.footer.forEach((line, number) => {
    const size = Math.min(10.5, (1.9 * WIDTH) / line.length);
    const place = { x: 16, y: layout.height + LINE * (number + 1) };
    add("text", { ...place, fill: "#5A5F70", "font-size": size, "font-family": layout.font.family }).textContent = line;
  });
  return new XMLSerializer().serializeToString(svg);
}

async function save(chart, data) {
  const plot = document.querySelector(`.st-key-${chart.key} .js-plotly-plot`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([await draw(plot, chart.title, data)], { type: "image/svg+xml" }));
  link.download = `${chart.key}.svg`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export default function ({ data, parentElement }) {
  const row = parentElement.querySelector("div.row") ?? parentElement.appendChild(document.createElement("div"));
  row.className = "row";
  while (row.children.length > data.charts.length) row.lastChild.remove();
  data.charts.forEach((chart, index) => {
    const button = row.children[index] ?? row.appendChild(document.createElement("button"));
    button.textContent = `${chart.label} (SVG)`;
    button.onclick = () => save(chart, data);
  });
}
