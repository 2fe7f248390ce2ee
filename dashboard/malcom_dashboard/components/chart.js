// Keeps one Plotly chart, and gives it each new figure. It is `aria-busy` until that is drawn.

const HIDDEN_BUTTONS = ["autoScale2d", "zoomIn2d", "zoomOut2d", "sendChartToCloud", "lasso2d"];
const PHONE_TYPE = 14;
const RETRY_MILLISECONDS = 2000;

// An exported file brings Plotly along; the dashboard fetches it for its first chart.
// A failed fetch gives null and is forgotten, so that the next call tries again.
function loadPlotly() {
  const fetchScript = (onload, onerror) => document.head.append(Object.assign(make("script"), { src: "./plotly.min.js", onload, onerror }));
  return (window.plotlyLoaded ??= new Promise(fetchScript).catch(() => (window.plotlyLoaded = null)));
}

function themeOf(element) {
  const style = getComputedStyle(element);
  const [ink, paper, family] = ["text-color", "background-color", "font"].map((name) => style.getPropertyValue(`--st-${name}`).trim());
  const soft = `${ink}c8`;
  const axis = { linecolor: soft, tickcolor: soft, ticklabelstandoff: 4, tickfont: { color: soft }, title: { font: { size: PHONE_TYPE } } };
  return {
    font: { family, color: ink },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hovermode: "closest",
    hoverlabel: { bgcolor: paper, font: { family, color: ink, size: PHONE_TYPE } },
    modebar: { color: `${ink}70`, activecolor: ink },
    xaxis: { ...axis, showgrid: false },
    yaxis: axis,
  };
}

// Type that can be read, room for it, and a finger that scrolls the page instead of zooming.
function fitPhone(layout) {
  const enlarge = (part) => {
    for (const [name, value] of Object.entries(part)) {
      if (name.endsWith("font") && value.size) value.size = Math.max(value.size, PHONE_TYPE);
      if (value && typeof value === "object") enlarge(value);
    }
  };
  enlarge(layout);
  layout.margin = { ...layout.margin, autoexpand: true };
  if (layout.dragmode !== "select") layout.dragmode = false;
}

class Chart {
  constructor(parent) {
    this.root = add(parent, "div", { class: "chart", role: "figure" });
    this.plot = add(this.root, "div");
    this.watcher = new ResizeObserver(([{ contentRect }]) => contentRect.width !== this.width && this.drawSoon());
  }

  show(data, send) {
    const shown = JSON.stringify([data.figure, themeOf(this.root)]);
    Object.assign(this, { data, send });
    this.root.ariaLabel = data.description;
    this.root.classList.toggle("has-points", Boolean(data.events?.includes("point")));
    this.watcher.observe(this.root);
    if (shown === this.shown) return;
    this.shown = shown;
    this.figure = JSON.parse(data.figure);
    this.plot.style.height = `${this.figure.layout.height}px`;
    this.drawSoon();
  }

  // In a task of its own, so that the rest of the page does not wait for its charts.
  drawSoon(delay = 0) {
    this.root.ariaBusy = true;
    clearTimeout(this.timer);
    const timer = (this.timer = setTimeout(async () => {
      const isLoaded = await loadPlotly();
      this.root.classList.toggle("is-waiting", !isLoaded);
      if (!isLoaded) return this.timer === timer && this.root.isConnected && this.drawSoon(RETRY_MILLISECONDS);
      if (this.timer === timer) await this.draw();
      if (this.timer === timer) this.root.ariaBusy = false;
    }, delay));
  }

  async draw() {
    this.width = this.root.getBoundingClientRect().width;
    if (!this.width) return;
    const { fileName, events = [] } = this.data;
    const layout = { ...structuredClone(this.figure.layout), width: this.width, template: { layout: themeOf(this.root) } };
    if (isPhone()) fitPhone(layout);
    const hidden = [...HIDDEN_BUTTONS, ...(fileName ? [] : ["toImage"]), ...(events.includes("box") ? [] : ["select2d"])];
    const config = { displaylogo: false, modeBarButtonsToRemove: hidden, toImageButtonOptions: { format: "svg", filename: fileName } };
    const isNew = !this.plot.on;
    await Plotly.react(this.plot, this.figure.data, layout, config);
    if (!isNew || !this.plot.on) return;
    const report = (event, value) => this.data.events?.includes(event) && this.send(event, value);
    this.plot.on("plotly_click", ({ points: [{ x, y, customdata }] }) => report("point", { x, y, customdata }));
    this.plot.on("plotly_selected", (chosen) => chosen?.range && report("box", chosen.range));
  }

  close() {
    this.watcher.disconnect();
    setTimeout(() => this.root.isConnected || window.Plotly?.purge(this.plot));
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const chart = (parentElement.chart ??= new Chart(parentElement));
  chart.show(data, setTriggerValue);
  return () => chart.close();
}
