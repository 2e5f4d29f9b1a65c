// Drawing each chart when it scrolls into view, and again when its data or the view changes.

const charts = new WeakMap();
const PLOTLY_CONFIG = {
  displaylogo: false,
  modeBarButtons: [["toImage"]],
  doubleClick: "autosize",
  showTips: false,
};
let plotly;
let drawing = Promise.resolve();
let dragging = false;

// Plotly is megabytes long, so only a page with a chart fetches it. A saved page embeds it.
function loadPlotly() {
  plotly ??= new Promise((resolve) => {
    if (window.Plotly) return resolve();
    const script = Object.assign(document.createElement("script"), { src: root.dataset.plotly });
    script.onload = resolve;
    script.onerror = () => resolve((plotly = undefined)); // the next drawing tries again
    document.head.append(script);
  });
  return plotly;
}

// A zoom is kept in the address, as `zoom.CHART=axis,x0,x1,scale,y0,y1`.
function zoomOf(figure, axis, scale) {
  const parts = (settings().get(`zoom.${figure.id}`) ?? "").split(",");
  const range = (at, name) => {
    const ends = parts.slice(at + 1, at + 3).map(parseFloat);
    return parts[at] === name && ends.length === 2 && ends.every(isFinite) ? ends : undefined;
  };
  return { x: range(0, axis.name), y: range(3, scale) };
}

function keepZoom(figure, change) {
  const { axis, scale, zoom } = charts.get(figure);
  const range = (name, unit) =>
    `${name}.range[0]` in change
      ? [0, 1].map((end) => +(change[`${name}.range[${end}]`] * unit).toPrecision(10))
      : null;
  const [x, y] = [range("xaxis", axis.unit), range("yaxis", 1)];
  const name = `zoom.${figure.id}`;
  if (x || y) {
    const parts = [axis.name, x ?? zoom.x ?? ",", scale, y ?? zoom.y ?? ","];
    changeView((asked) => asked.set(name, parts.join()));
  } else if (change["xaxis.autorange"] || change["yaxis.autorange"]) {
    changeView((asked) => asked.delete(name));
  }
}

// The page's view, with the chart's own settings, such as `log.CHART=1`.
function viewOf(figure) {
  const [now, asked] = [view(), settings()];
  for (const name of ["log", "trim", "big", "pin"]) {
    const own = asked.get(`${name}.${figure.id}`);
    now[name] = own === null ? Boolean(now[name]) : own === "1";
  }
  return now;
}

async function draw(figure) {
  const state = charts.get(figure);
  if (!state.inSight || !figure.isConnected || dragging) return;
  await loadPlotly();
  if (!window.Plotly) return;
  const plot = figure.querySelector(".plot");
  const text = figure.querySelector("script").textContent;
  const [now, hidden] = [viewOf(figure), settings().getAll("hide")];
  const look = [
    now,
    hidden,
    settings().get(`zoom.${figure.id}`),
    brushesIn(settings()),
    plot.clientWidth,
    getComputedStyle(plot).color,
  ];
  if (state.text === text && state.look === JSON.stringify(look)) return;
  const chart = JSON.parse(text);
  const [axis, scale] = [axisOf(chart, now), now.log ? "log" : "linear"];
  const zoom = zoomOf(figure, axis, scale);
  const first = !state.text;
  Object.assign(state, { text, look: JSON.stringify(look), axis, scale, zoom });
  const traces = tracesOf(chart, now, axis, hidden);
  const layout = { ...layoutOf(chart, traces, now, axis, zoom, plot), width: plot.clientWidth };
  plot.style.height = `${layout.height}px`;
  const dropped = chart.scales && now.log ? countUnloggable(traces) : 0;
  Object.assign(figure.querySelector("[data-dropped]"), {
    hidden: !dropped,
    textContent: `The log scale leaves out ${dropped} ${dropped > 1 ? "points" : "point"} of zero or less.`,
  });
  state.brushes = chart.brushes;
  const config = {
    ...PLOTLY_CONFIG,
    toImageButtonOptions: { filename: figure.querySelector("h3").textContent, scale: 2 },
  };
  await Plotly.react(plot, traces, layout, config);
  if (first) {
    plot.on("plotly_relayout", (change) => keepZoom(figure, change));
    followPointer(plot);
    if (chart.brushes.length) followBrush(plot, state);
  }
  await new Promise((resolve) => setTimeout(resolve)); // so that the page paints between charts
}

function redraw(figures = all("[data-chart]")) {
  for (const figure of figures) drawing = drawing.then(() => draw(figure)).catch(console.error);
}

const sight = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) charts.get(entry.target).inSight = entry.isIntersecting;
    redraw(entries.map((entry) => entry.target));
  },
  { rootMargin: "600px" },
);
const sizes = new ResizeObserver((entries) => redraw(entries.map((entry) => entry.target)));

function showCharts() {
  for (const figure of all("[data-chart]").filter((each) => !charts.has(each))) {
    charts.set(figure, {});
    sight.observe(figure);
    sizes.observe(figure);
  }
  for (const button of all("[data-toggle]")) {
    const figure = button.closest("figure");
    const now = viewOf(figure);
    button.ariaPressed = now[button.dataset.toggle.split(".")[0]];
    figure.classList.toggle("big", now.big);
  }
  for (const control of all("[data-served]")) control.hidden = !served;
  const [hidden, skipped] = [settings().getAll("hide"), view().band ? "each" : "band"];
  for (const key of all("[data-group]")) key.ariaPressed = !hidden.includes(key.dataset.group);
  for (const legend of all("[data-when]")) legend.hidden = legend.dataset.when === skipped;
  for (const button of all("[data-unzoom]")) button.hidden = !location.search.includes("zoom.");
  redraw();
}

when(["rendered", "viewed", "themed"], showCharts);
on("pointerdown", ".plot", () => (dragging = true));
when(["pointerup", "pointercancel"], () => {
  if (dragging) setTimeout(redraw, 50);
  dragging = false;
});
on("click", "[data-group]", ({ dataset: { group } }) =>
  changeView((asked) =>
    asked.has("hide", group) ? asked.delete("hide", group) : asked.append("hide", group),
  ),
);
on("click", "[data-toggle]", (button) =>
  changeView((asked) => asked.set(button.dataset.toggle, +(button.ariaPressed !== "true"))),
);
on("click", "[data-unzoom]", () => changeView((asked) => forget(asked, "zoom.")));
