// Building the Plotly figure from a chart's data and the view settings.

const GRID = "rgba(135, 145, 165, 0.16)";
const STEPS_IN_FULL = { exponentformat: "none", separatethousands: true, hoverformat: ",.3~f" };
const TIME_UNITS = [
  ["hours", 3600],
  ["minutes", 60],
  ["seconds", 1],
];

// The axis that a chart of curves is drawn along, and what its numbers are divided by.
function axisOf(chart, view) {
  const name = chart.axes.includes(view.x) ? view.x : chart.axes[0];
  if (name !== "time") return { name: name ?? "x", title: name, unit: 1 };
  const last = Math.max(...chart.traces.map((trace) => trace.columns.time.at(-1)));
  const [title, unit] = TIME_UNITS.find(([, unit]) => last >= 5 * unit) ?? TIME_UNITS[2];
  return { name, title, unit };
}

function tracesOf(chart, view, axis, hidden) {
  // A mean that holds a hidden run gives way to its other runs, until the server has sent it anew.
  const means = new Set(
    chart.traces
      .filter(({ members }) => view.band && members?.every((id) => !hidden.includes(id)))
      .map((trace) => trace.set),
  );
  const isShown = ({ when, set }) => !when || means.has(set) === (when === "band");
  const shown = chart.traces.filter(
    (trace) => isShown(trace) && ![trace.group, trace.set].some((id) => hidden.includes(id)),
  );
  const behind = [];
  const traces = shown.map(({ columns, ...trace }) => {
    if (!columns) return trace;
    const x = columns[axis.name].map((each) => each / axis.unit);
    const smooth = columns[`smooth${view.smooth}`];
    if (smooth && !trace.role && shown.length <= 12) {
      behind.push({
        ...trace,
        x,
        y: columns.value,
        opacity: 0.22,
        hoverinfo: "skip",
        hovertemplate: "",
      });
    }
    const y = smooth ?? columns.value ?? trace.y;
    if (trace.hoverinfo || trace.hovertemplate) return { ...trace, x, y };
    // Each row names its own place, since the nearest points of two lines may not share one.
    const logged = smooth ? "%{y} smoothed, %{customdata:.5~g} logged" : "%{y}";
    const hovertemplate = `${trace.text ? "%{text}" : logged} at %{x}`;
    return { ...trace, x, y, hovertemplate, ...(smooth && { customdata: columns.value }) };
  });
  return [...behind, ...traces].map((trace, at) => ({ ...trace, uid: `-${at}` }));
}

// The y range for the points within the zoom along x, or `undefined` to leave it to Plotly.
function fitted(traces, xRange, { log, trim }) {
  if (!xRange && !trim) return;
  const isInside = (x) => !xRange || (x >= xRange[0] && x <= xRange[1]);
  const values = traces
    .filter((trace) => trace.role !== "marks")
    .flatMap(({ x, y }) => y.filter((each, at) => Number.isFinite(each) && isInside(x[at])))
    .map((each) => (log ? Math.log10(each) : each))
    .filter(Number.isFinite)
    .sort((a, b) => a - b);
  const cut = trim ? Math.ceil(0.05 * values.length) * (values.length > 4) : 0;
  const [low, high] = [values[cut], values.at(-1 - cut)];
  return low < high ? [low - 0.06 * (high - low), high + 0.06 * (high - low)] : undefined;
}

function countUnloggable(traces) {
  const drawn = traces.filter((trace) => !trace.role && trace.hoverinfo !== "skip");
  return drawn.flatMap((trace) => trace.y.filter((each) => each !== null && each <= 0)).length;
}

// Plotly's log ticks crowd a small chart. They are kept only under a decade, or over very many.
function logTicks(traces, name, zoom) {
  let [low, high] = zoom ?? [Infinity, -Infinity];
  for (const trace of zoom ? [] : traces.filter((each) => each.role !== "marks")) {
    for (const value of trace[name].filter((each) => each > 0)) {
      [low, high] = [Math.min(low, Math.log10(value)), Math.max(high, Math.log10(value))];
    }
  }
  const span = high - low;
  if (!(span > 0.7 && span < 4)) return { type: "log", minorloglabels: "complete", nticks: 6 };
  const powers = [-1, 0, 1, 2, 3, 4].map((each) => Math.floor(low) + each);
  const tickvals = powers.flatMap((power) =>
    (span < 2.4 ? [1, 2, 5] : [1]).map((each) => +`${each}e${power}`),
  );
  return {
    type: "log",
    tickvals,
    ticktext: tickvals.map((each) =>
      each < 1e-4 || each > 1e5 ? each.toExponential() : `${each}`,
    ),
  };
}

function layoutOf(chart, traces, view, axis, zoom, plot) {
  const { color, fontFamily } = getComputedStyle(plot);
  const card = getComputedStyle(plot.parentElement);
  const { xaxis = {}, yaxis = {}, annotations = [], ...layout } = chart.layout;
  const shared = {
    gridcolor: GRID,
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minexponent: 4,
  };
  const halo = Array(4).fill(`0 0 3px ${card.backgroundColor}`).join();
  const end = chart.ends[axis.name];
  // A tooltip for all lines would repeat a NaN at the steps around it.
  const hovered = traces.filter((each) => !each.hoverinfo);
  const few = chart.axes.length && hovered.length <= 8 && !hovered.some((each) => each.role);
  const isOfCurves = chart.axes.length > 0;
  const xRange = isOfCurves ? zoom.x?.map((each) => each / axis.unit) : undefined;
  const yRange = zoom.y ?? (chart.scales ? fitted(traces, xRange, view) : undefined);
  const title = { text: axis.title, ...xaxis.title, standoff: 6, font: { size: 11 } };
  return {
    paper_bgcolor: card.backgroundColor,
    plot_bgcolor: card.backgroundColor,
    font: { color, family: fontFamily, size: 11 },
    margin: { t: 12, r: 12, b: title.text ? 42 : 26, l: 44, pad: 4 },
    showlegend: false,
    hovermode: few ? "x unified" : "closest",
    hoverdistance: few && !layout.hovermode ? 200 : 14,
    hoverlabel: {
      bgcolor: card.backgroundColor,
      bordercolor: card.borderTopColor,
      font: { color: card.color, family: fontFamily, size: 12 },
      align: "left",
      namelength: 40,
    },
    modebar: { bgcolor: card.backgroundColor, color, activecolor: card.color },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // touch drags scroll
    annotations: annotations.map((each) => ({ ...each, font: { size: 10, shadow: halo } })),
    shapes: brushShapes(chart),
    ...layout,
    height: view.big ? 600 : (layout.height ?? 270),
    xaxis: {
      ...shared,
      showgrid: false,
      showline: true,
      linecolor: GRID,
      spikecolor: color,
      spikethickness: -1,
      spikedash: "solid",
      ...(isOfCurves && !xaxis.title && STEPS_IN_FULL),
      ...(xaxis.type === "log" && logTicks(traces, "x", zoom.x)),
      ...(end && { autorangeoptions: { include: [0, end] } }),
      ...xaxis,
      title,
      ...(zoom.x && { range: zoom.x.map((each) => each / axis.unit) }),
    },
    yaxis: {
      ...shared,
      hoverformat: ".5~g",
      ...yaxis,
      ...(yaxis.title && { title: { ...yaxis.title, font: title.font } }),
      ...(((chart.scales && view.log) || yaxis.type === "log") && logTicks(traces, "y", yRange)),
      ...(yRange && { range: yRange }),
    },
    yaxis2: { overlaying: "y", visible: false, range: [0, 1], fixedrange: true },
  };
}
