// Dragging along an axis of the parallel coordinates, which filters the table.
// The address holds `range.COLUMN=LOW,HIGH` for numbers, and an `is.COLUMN=VALUE` for each other.

const BRUSH = { type: "rect", fillcolor: "rgba(76, 123, 240, 0.22)", line: { width: 0 } };
const brushesIn = (asked) => [...asked].filter(([key]) => /^(range|is)\./.test(key));
const brushAt = (x, y0, y1) => ({ ...BRUSH, x0: x - 0.04, x1: x + 0.04, y0, y1 });

function brushShapes(chart) {
  const asked = settings();
  return chart.brushes.flatMap(({ key, values }, x) => {
    const [low, high] = (asked.get(`range.${key}`) ?? "").split(",").map(parseFloat);
    const isChosen = (text) => (+text >= low && +text <= high) || asked.has(`is.${key}`, text);
    const places = values.filter(([, text]) => isChosen(text)).map(([place]) => place);
    return places.length ? brushAt(x, places[0] - 0.02, places.at(-1) + 0.02) : [];
  });
}

function keepBrush({ key, numeric, values }, low, high) {
  const texts = values.filter(([place]) => place >= low && place <= high).map(([, text]) => text);
  changeView((asked) => {
    for (const name of [`range.${key}`, `is.${key}`, "page"]) asked.delete(name);
    if (numeric && texts.length) asked.set(`range.${key}`, `${texts[0]},${texts.at(-1)}`);
    else for (const text of texts) asked.append(`is.${key}`, text);
  });
}

function followBrush(plot, state) {
  const placeOf = ({ clientX, clientY }) => {
    const { xaxis, yaxis } = plot._fullLayout;
    const box = plot.getBoundingClientRect();
    return [xaxis.p2d(clientX - box.x - xaxis._offset), yaxis.p2d(clientY - box.y - yaxis._offset)];
  };
  plot.addEventListener("pointerdown", (down) => {
    const [x, from] = placeOf(down);
    const [at, shapes] = [Math.round(x), plot.layout.shapes];
    if (!served || down.button !== 0 || !state.brushes[at]) return;
    const move = (event) =>
      Plotly.relayout(plot, { shapes: [...shapes, brushAt(at, from, placeOf(event)[1])] });
    const release = (up) => {
      document.removeEventListener("pointermove", move);
      state.look = ""; // so that it is drawn again
      const ends = [from, placeOf(up)[1]].sort((a, b) => a - b);
      if (Math.abs(up.clientY - down.clientY) > 4) keepBrush(state.brushes[at], ...ends);
    };
    document.addEventListener("pointermove", move);
    document.addEventListener("pointerup", release, { once: true });
  });
}
