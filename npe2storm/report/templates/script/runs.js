// A property's runs: on the chosen axes, and each variable and input against the step.

const OUTCOME_COLOURS = { "met the property": BLUE, "reached the horizon": BLUE, "failed it": "#e0561b" };
const outcomeColour = (outcome) => OUTCOME_COLOURS[outcome] ?? "#777777";

class RunCharts {
  constructor(section, report) {
    Object.assign(this, { section, report, charts: [] });
  }

  show(answer, plane) {
    const { runs } = answer;
    this.charts.splice(0).forEach((chart) => chart.remove());
    this.section.hidden = !runs;
    if (!runs) return;
    byId("runs-title").textContent =
      `${runs.length} runs${answer.hasPolicy ? " under the policy" : ""}` +
      (this.report.answers.length > 1 ? ` (${answer.name})` : "");
    const tally = new Map();
    for (const { outcome } of runs) tally.set(outcome, (tally.get(outcome) ?? 0) + 1);
    const key = [...tally].map(([outcome, n]) => ({
      name: `${n} ${outcome}`,
      colour: outcomeColour(outcome),
      stroke: "solid",
    }));
    if (plane?.up) this.paths(runs, plane, key);
    this.report.grid.axes.forEach((axis, index) =>
      this.variable(runs, axis, index, this.charts.length ? [] : key),
    );
    if (answer.hasPolicy) this.inputs(runs);
  }

  add() {
    this.charts.push(new Chart(byId("run-charts"), 0.7));
    return this.charts.at(-1);
  }

  paths(runs, plane, key) {
    const [across, up] = [plane.across, plane.up].map((axis) => this.report.grid.axes.indexOf(axis));
    const regions = regionsOn(this.report, plane, null);
    const traces = runs.map(({ states, outcome }) => {
      const color = outcomeColour(outcome);
      const marker = { color, size: states[0].map((_, step) => (step ? 0 : 8)), line: { width: 0 } };
      return line(
        states[across],
        states[up],
        { color, width: 1.3 },
        { mode: "lines+markers", marker, opacity: 0.8 },
      );
    });
    const layout = { xaxis: variableLayout(plane.across), yaxis: variableLayout(plane.up) };
    const chart = this.add();
    chart.draw("The runs' paths", [...regions.traces, ...traces], layout, [...key, ...regions.key]);
    chart.caption.textContent = "A dot marks each start.";
  }

  variable(runs, axis, index, key) {
    const [least, greatest] = extent(runs.flatMap((run) => run.states[index]));
    const reach = greatest - least; // a border further off than this would flatten the runs
    const [shapes, edges] = [[], []];
    const borders = this.report.regions.map((region) => [
      region.name,
      region.sides[index],
      regionColour(this.report, region),
    ]);
    if (axis.edge === "leave" && !axis.listed)
      borders.unshift(["the range", [axis.lines[0], axis.lines.at(-1)], "#999999"]);
    for (const [name, sides = [], colour] of borders) {
      const near = sides.filter((side) => least - reach < side && side < greatest + reach);
      const across = {
        type: "line",
        xref: "paper",
        x0: 0,
        x1: 1,
        line: { color: colour, width: 2, dash: "6px,4px" },
      };
      shapes.push(...near.map((side) => ({ ...across, y0: side, y1: side })));
      if (near.length) edges.push({ name: `edge of ${name}`, colour, stroke: "dashed" });
    }
    this.series(
      runs,
      titled(axis),
      (run) => run.states[index],
      "linear",
      { yaxis: variableLayout(axis, {}), shapes },
      [...key, ...edges],
    );
  }

  /** An action lasts until the next step. */
  inputs(runs) {
    const { names, inputs } = this.report.actions;
    const held = (run) => run.actions.concat(run.actions.slice(-1));
    for (const input of inputs) {
      this.series(runs, titled(input), (run) => held(run).map((i) => input.values[i]), "hv", {
        yaxis: axisLayout(titled(input)),
      });
    }
    if (inputs.length) return;
    const tickvals = [...new Set(runs.flatMap((run) => run.actions))];
    const yaxis = axisLayout("action", { tickvals, ticktext: tickvals.map((i) => literal(names[i])) });
    this.series(runs, "The action", held, "hv", { yaxis });
  }

  series(runs, title, valuesOf, shape, layout, key) {
    const traces = runs.map((run) => {
      const [values, style] = [valuesOf(run), { color: outcomeColour(run.outcome), width: 1.3, shape }];
      return line([...values.keys()], values, style, {
        opacity: 0.7,
        mode: values.length > 1 ? "lines" : "markers",
        marker: style,
      });
    });
    const last = Math.max(...runs.map((run) => run.actions.length));
    this.add().draw(`${title} along the runs`, traces, { xaxis: stepLayout(last), ...layout }, key);
  }
}
