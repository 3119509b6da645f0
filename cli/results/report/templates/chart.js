// Line charts, with a cursor that follows the frame. Places are percent of the axes, so they fill any width.

const LINE_COLOURS = ["#3d9fdc", "#e69f00", "#1fae85", "#e06aae", "#d9532b", "#9a7fe8"];
const GOLDEN_ANGLE_DEG = 137.5; // steps of it round the hues never repeat

/** The colour of a chart's nth line, and of the nth plane on a cine. */
const lineColour = (n) => LINE_COLOURS[n] ?? `hsl(${(n * GOLDEN_ANGLE_DEG) % 360} 65% ${n % 2 ? 42 : 58}%)`;

/** An axis that holds `values`, and runs between two places of the drawing. */
function axis(values, start, stop, headroom = 0) {
  const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  const span = (values.reduce((a, b) => Math.max(a, b), low) - low || 1) * (1 + headroom);
  return {
    ticks: ticks(low, low + span, 7, values.every(Number.isInteger) ? 1 : 0),
    place: (value) => start + ((stop - start) * (value - low)) / span,
  };
}

class Chart {
  constructor(figure) {
    const data = dataOf(figure);
    const svg = figure.querySelector("svg");
    const plot = add(svg, "svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
    const x = axis(data.x.filter(Number.isFinite), 0, 100);
    const y = axis([0, ...data.lines.flatMap((line) => line.values), data.top].filter(Number.isFinite), 100, 0, 0.05);
    for (const tick of x.ticks) {
      add(plot, "path", { class: "grid", d: `M ${x.place(tick)} 0 V 100` });
      add(svg, "text", { class: "x tick", x: `${x.place(tick)}%`, y: "100%", dy: 15 }, tick);
    }
    for (const tick of y.ticks) {
      add(plot, "path", { class: "grid", d: `M 0 ${y.place(tick)} H 100` });
      const text = tick && (Math.abs(tick) >= 1e5 || Math.abs(tick) < 1e-3) ? tick.toExponential() : tick;
      add(svg, "text", { class: "y tick", x: -5, y: `${y.place(tick)}%`, dy: 4 }, text);
    }
    add(svg, "text", { x: "50%", y: "100%", dy: 32 }, data.x_label);
    add(add(svg, "svg", { y: "50%" }), "text", { transform: "rotate(-90)", y: -42 }, data.y_label);

    data.lines.forEach(({ name, values }, n) => {
      const isKnown = (i) => Number.isFinite(values[i]) && Number.isFinite(data.x[i]);
      const step = (value, i) => (isKnown(i) ? `${isKnown(i - 1) ? "L" : "M"} ${x.place(data.x[i])} ${y.place(value)}` : "");
      add(plot, "path", { class: "line", d: values.map(step).join(" "), stroke: lineColour(n) });
      if (data.lines.length > 1) add(figure.querySelector(".key"), "span", { style: `--swatch: ${lineColour(n)}` }, name);
    });
    this.places = data.cursor.map((value) => (value === null ? null : clamp(x.place(value), 0, 100)));
    this.cursor = add(plot, "path", { class: "cursor" });
  }

  /** A frame that has no place on the chart has no cursor. */
  showFrame(n) {
    const place = this.places[n] ?? null;
    this.cursor.setAttribute("d", place === null ? "" : `M ${place} 0 V 100`);
  }
}
