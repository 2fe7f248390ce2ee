// Draws a chart of the page again for print. The page's theme lives in the layout, so that is replaced.

const WIDTH = 760, LINE = 15, INK = "#1D2130";

function printLayout(plot, title) {
  const layout = structuredClone(plot.layout);
  const font = { family: "Helvetica, Arial, sans-serif", size: 13, color: INK };
  return {
    ...layout, font, template: {}, paper_bgcolor: "#FFFFFF", plot_bgcolor: "#FFFFFF",
    width: WIDTH, height: layout.height + 90,
    title: { text: title, x: 0.02, y: 1, yanchor: "top", pad: { t: 14 }, font: { ...font, size: 15 } },
    margin: { l: 16, r: 16, t: 46, b: 40 },
    legend: { x: 1.02, y: 1 },
  };
}

async function draw(plot, title, data) {
  const layout = printLayout(plot, title);
  const height = layout.height + LINE * (data.footer.length + 1);
  const url = await window.Plotly.toImage({ data: plot.data, layout }, { format: "svg", width: WIDTH, height: layout.height });
  const page = new DOMParser().parseFromString(decodeURIComponent(url.slice(url.indexOf(",") + 1)), "image/svg+xml");
  const svg = page.documentElement;
  assign(svg, { height, viewBox: `0 0 ${WIDTH} ${height}` });
  svg.prepend(make("metadata", {}, JSON.stringify(data.facts)), make("rect", { width: WIDTH, height, fill: "#FFFFFF" }));
  data.footer.forEach((line, number) => {
    const size = Math.min(10.5, (1.9 * WIDTH) / line.length);
    const place = { x: 16, y: layout.height + LINE * (number + 1) };
    add(svg, "text", { ...place, fill: "#5A5F70", "font-size": size, "font-family": layout.font.family }, line);
  });
  return new XMLSerializer().serializeToString(svg);
}

async function save(chart, data) {
  const plot = document.querySelector(`.st-key-${chart.key} .js-plotly-plot`);
  const file = new Blob([await draw(plot, chart.title, data)], { type: "image/svg+xml" });
  const link = make("a", { href: URL.createObjectURL(file), download: `${chart.label.toLowerCase().replaceAll(" ", "-")}.svg` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export default function ({ data, parentElement }) {
  const row = parentElement.querySelector("div.row") ?? add(parentElement, "div", { class: "row" });
  while (row.children.length > data.charts.length) row.lastChild.remove();
  data.charts.forEach((chart, index) => {
    const button = row.children[index] ?? add(row, "button");
    button.textContent = `${chart.label} (SVG)`;
    button.onclick = () => save(chart, data);
  });
}
