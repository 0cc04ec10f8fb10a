// A layer of report/figures.py as a picture: a map for two axes, and for one a curve, or a map over the policy's rows.

const MOST_IN_KEY = 26;
const WIDEST_CANVAS = 8192;

/** Null where the layer is grey. `index` counts a policy's earlier rows too. */
function numberOf({ values, lookup, grey }, cell, index) {
  return grey?.(cell) ? null : lookup ? (lookup[values(index)] ?? null) : values(index);
}

class StateMap extends Chart {
  /** `onPoint(place, row)` is called for where the pointer is, `onPick` for where it clicks, and
   * `onReset()` for a double click. */
  constructor(parent, { onPoint, onPick, onLeave, onReset }, ...heading) {
    super(parent, 0.8, ...heading);
    Object.assign(this, { onPoint, onPick, onLeave, onReset });
  }

  /** `values` has one for each place, or with a number of `rows` for each place and step. With `stretch`,
   * the scale spans only the values of the places that `isOpen` accepts. */
  show({ layer, plane, values, regions, rows, answer, isOpen = () => true, stretch = false }) {
    this.plane = plane;
    const isCurve = !plane.up && !layer.by_row && !layer.names;
    const gist = isCurve && layer.band ? {} : gistOf(layer, plane, values, rows, isOpen);
    this.gist.textContent = gist.text ?? "";
    this.figure.classList.toggle("said", Boolean(gist.isAll));
    stretch = (stretch || gist.isFlat) && isOpen;
    const { traces, yaxis, key } = isCurve
      ? curve(layer, plane, values, answer, stretch)
      : painting(layer, plane, values, rows, stretch);
    if (values.includes(null)) key.push({ name: layer.why_grey, colour: NO_DATA });
    const layout = {
      xaxis: variableLayout(plane.across),
      yaxis,
      shapes: (this.shapes = regions.shapes),
      plot_bgcolor: isCurve ? "#ffffff" : NO_DATA,
      margin: { l: 50, r: 12, t: plane.up ? 10 : 10 + 6 * regions.key.length, b: 42 },
      hovermode: "closest",
      uirevision: [plane.across.name, plane.up?.name ?? [answer?.name, layer.title, !stretch]].join(), // keeps a zoom
    };
    const over = [plane.across, plane.up].filter(Boolean).map((axis) => axis.name);
    this.draw(`The ${layer.title} by ${over.join(" and ")}`, [...traces, ...regions.traces], layout, [
      ...key,
      ...regions.key,
    ]);
    this.listen(Boolean(rows));
  }

  listen(hasRows) {
    const located = (action) => (event) => {
      const [row, column] = event.points[0].pointNumber;
      action?.(this.plane.up ? row * this.plane.width + column : column, hasRows ? row : undefined);
    };
    for (const name of ["hover", "click", "unhover", "doubleclick"]) this.plot.removeAllListeners(`plotly_${name}`);
    this.plot.on("plotly_hover", located(this.onPoint));
    this.plot.on("plotly_click", located(this.onPick));
    this.plot.on("plotly_doubleclick", () => this.onReset?.());
    this.plot.on("plotly_unhover", () => this.onLeave?.());
  }

  /** A ring around the point, or with one variable a line through it. */
  mark(x, y) {
    const ring = { type: "circle", xsizemode: "pixel", ysizemode: "pixel", xanchor: x, yanchor: y };
    const shape = this.plane.up
      ? { ...ring, x0: -7, x1: 7, y0: -7, y1: 7 }
      : { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1 };
    const marks = [
      { ...shape, line: { color: "#ffffff", width: 4 } },
      { ...shape, line: { color: INK, width: 1.8 } },
    ];
    Plotly.relayout(this.plot, { shapes: [...this.shapes, ...marks] });
  }
}

function extent(values) {
  let [least, greatest] = [Infinity, -Infinity];
  for (const value of values) {
    if (value !== null && value < least) least = value;
    if (value !== null && value > greatest) greatest = value;
  }
  return least <= greatest ? [least, greatest] : [0, 1];
}

function rangeOf(layer, values, stretch) {
  const [least, greatest] = stretch
    ? extent(values.filter((_, index) => stretch(index)))
    : (layer.range ?? [0, extent(values)[1]]);
  return least < greatest ? [least, greatest] : [least, least + 1];
}

function heatmap(x, y, values, style) {
  const width = x.length - 1;
  const z = y.slice(1).map((_, row) => values.slice(row * width, (row + 1) * width));
  // Plotly gives each cell a pixel of a canvas, whose size has a limit, unless there are gaps between them.
  const xgap = Math.max(width, z.length) > WIDEST_CANVAS ? 1e-6 : 0;
  return { type: "heatmap", x, y, z, xgap, hoverinfo: "none", showscale: false, ...style };
}

function painting(layer, plane, values, rows, stretch) {
  const y = plane.up?.lines ?? Array.from({ length: (rows || 1) + 1 }, (_, row) => row - 0.5);
  const range = [y[0], y.at(-1)];
  let yaxis = axisLayout("", { range, showticklabels: false, ticks: "" });
  if (plane.up) yaxis = variableLayout(plane.up);
  else if (rows) yaxis = stepLayout(rows, { range });
  if (layer.names) {
    const used = [...new Set(values)].filter((value) => value !== null).sort((a, b) => a - b);
    const ranks = new Map(used.map((value, rank) => [value, rank]));
    const colours = used.length ? used.map((value) => layer.colours[value]) : [NO_DATA];
    const colorscale = colours.flatMap((colour, rank) =>
      [rank, rank + 1].map((end) => [end / colours.length, colour]),
    );
    const ranked = values.map((value) => ranks.get(value) ?? null);
    const key = used.map((value) => ({ name: layer.names[value], colour: layer.colours[value] }));
    return {
      traces: [
        heatmap(plane.across.lines, y, ranked, { colorscale, zmin: -0.5, zmax: colours.length - 0.5 }),
      ],
      yaxis,
      key: key.length > MOST_IN_KEY ? [] : key,
    };
  }
  const [zmin, zmax] = rangeOf(layer, values, stretch);
  const tickvals = layer.whole ? [zmin, zmax] : [zmin, (zmin + zmax) / 2, zmax];
  const [least, greatest] = extent(values);
  const ticktext = tickvals.map(
    (value) =>
      (value === zmin && least < zmin ? "≤" : value === zmax && greatest > zmax ? "≥" : "") + short(value),
  );
  const colorbar = {
    tickvals,
    ticktext,
    thickness: 12,
    xpad: 4,
    ypad: 0,
  };
  const colorscale = layer.colours.map((colour, index) => [index / (layer.colours.length - 1), colour]);
  const style = { colorscale, zmin, zmax, colorbar, showscale: true };
  return { traces: [heatmap(plane.across.lines, y, values, style)], yaxis, key: [] };
}

function curve(layer, { across }, values, answer, stretch) {
  const x = values.flatMap((_, cell) => [across.lines[cell], across.lines[cell + 1]]);
  const stairs = (heights) => heights.flatMap((height) => [height, height]);
  const known = (value) => values.map((own, cell) => (own === null ? null : value(cell)));
  const thin = { color: BLUE, width: 1.5 };
  let [traces, key, spanned] = [[line(x, stairs(values), { color: BLUE, width: 2 })], [], values];
  if (layer.band) {
    const [lower, upper] = [known(answer.lower), known(answer.upper)];
    const filled = (heights) => stairs(heights.map((height) => height ?? answer.range[0]));
    spanned = lower.concat(upper);
    traces = [
      line(x, filled(lower), { width: 0 }),
      line(x, filled(upper), { width: 0 }, { fill: "tonexty", fillcolor: BAND }),
      line(x, stairs(lower), thin),
      line(x, stairs(upper), thin),
    ];
    key = [{ name: "between the bounds", colour: BAND }];
    if (layer.title === "estimate") {
      traces.push(line(x, stairs(values), { color: INK, width: 1.5 }));
      key.push({ name: "estimate", colour: INK, stroke: "solid" });
    }
    if (answer.threshold !== null) {
      traces.push(
        line([x[0], x.at(-1)], [answer.threshold, answer.threshold], { color: INK, width: 1, dash: "dash" }),
      );
      key.push({ name: `threshold ${answer.threshold}`, colour: INK, stroke: "dashed" });
    }
  }
  const [least, greatest] = rangeOf(layer, spanned, stretch);
  const range = [least - 0.03 * (greatest - least), greatest + 0.03 * (greatest - least)];
  // Behind the curve lies a map of one row, which shades the cells without data and feels the pointer.
  const colorscale = [
    [0, "#ffffff"],
    [1, NO_DATA],
  ];
  const behind = heatmap(
    across.lines,
    range,
    values.map((value) => Number(value === null)),
    { colorscale, zmin: 0, zmax: 1 },
  );
  const ticks = layer.whole && greatest < 8 ? { dtick: 1 } : {};
  const yaxis = axisLayout(layer.band ? answer.quantity : layer.title, { range, ...ticks });
  return { traces: [behind, ...traces], yaxis, key };
}
