// All that talks to Plotly. A chart is a <figure> with a plot, a key to its colours and a caption.
// What the charts show, and the named colours, come from report/figures.py.

const ON_TOUCH_SCREEN = matchMedia("(pointer: coarse)").matches;

/** Plotly reads tags and entities in its labels. */
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function axisLayout(title, more = {}) {
  const frame = { showline: true, mirror: true, linecolor: "#888", ticks: "outside", zeroline: false };
  return {
    title: { text: literal(title), standoff: 6 },
    automargin: true,
    showgrid: false,
    ...frame,
    ...more,
  };
}

function variableLayout(axis, more = { range: [axis.lines[0], axis.lines.at(-1)] }) {
  const marked = axis.labels.length || (axis.listed && axis.cells <= 12);
  const ticks = marked ? { tickvals: Object.values(axis.only) } : {};
  if (axis.labels.length) ticks.ticktext = axis.labels.map(literal);
  return axisLayout(titled(axis), { ...ticks, ...more });
}

function stepLayout(last, more = {}) {
  return axisLayout("step", last < 8 ? { dtick: 1, ...more } : more);
}

function line(x, y, style, more = {}) {
  return { type: "scatter", mode: "lines", x, y, line: style, hoverinfo: "skip", ...more };
}

class Chart {
  static all = new Set();

  /** `shape` is its height over its width. */
  constructor(parent, shape, ...heading) {
    this.shape = shape;
    this.plot = element("div", { className: "plot", role: "img" });
    this.key = element("ul", { className: "key" });
    this.caption = element("figcaption");
    this.gist = element("p", { className: "gist" });
    this.figure = element("figure", {}, ...heading, this.plot, this.gist, this.key, this.caption);
    parent.append(this.figure);
    Chart.all.add(this);
    new ResizeObserver(() => this.fit()).observe(this.figure);
  }

  get size() {
    const width = this.figure.clientWidth;
    return { width, height: Math.round(Math.min(Math.max(width * this.shape, 200), 460)) };
  }

  fit() {
    const { width } = this.size;
    if (this.plot.layout && width && width !== this.plot.layout.width) Plotly.relayout(this.plot, this.size);
  }

  /** An entry of `key` has a name, a colour, and for a line its style. */
  draw(description, traces, layout, key = []) {
    const common = {
      margin: { l: 50, r: 12, t: 10, b: 42 },
      font: { family: "system-ui, sans-serif", size: 13, color: INK },
      showlegend: false,
      dragmode: ON_TOUCH_SCREEN ? false : "zoom", // a finger must still scroll the page
    };
    const config = { displayModeBar: false, typesetMath: false, showTips: false, doubleClick: "reset" };
    Plotly.react(this.plot, traces, { ...common, ...this.size, ...layout }, config);
    this.plot.ariaLabel = description;
    this.key.replaceChildren(
      ...key.map(({ name, colour, stroke }) => {
        const style = stroke ? `border-top: 3px ${stroke} ${colour}` : `background: ${colour}`;
        return element("li", {}, element("span", { className: stroke ? "stroke" : "patch", style }), name);
      }),
    );
  }

  remove() {
    Plotly.purge(this.plot);
    Chart.all.delete(this);
    this.figure.remove();
  }
}

/** A chart whose heading chooses a variable. `draw(chart, axis, index)` is called for each choice. */
function chartByVariable(parent, { axes }, title, draw) {
  const select = element("select", { ariaLabel: `${title} which variable` });
  setOptions(select, numbered(axes.map((axis) => axis.name)));
  const chart = new Chart(
    parent,
    0.7,
    element("h3", {}, `${title} `, axes.length > 1 ? select : axes[0].name),
  );
  select.onchange = () => draw(chart, axes[select.value], Number(select.value));
  select.onchange();
}

/** Plots cannot follow the paper's width by themselves, so the page takes that width first. */
function fitForPrinting() {
  for (const event of ["beforeprint", "afterprint"]) {
    addEventListener(event, () => {
      document.body.classList.toggle("printing", event === "beforeprint");
      Chart.all.forEach((chart) => chart.fit());
    });
  }
}
