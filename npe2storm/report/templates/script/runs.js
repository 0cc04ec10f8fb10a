// A property's runs: on the chosen axes, and each variable and input against the step.

const OUTCOME_COLOURS = { "met the property": BLUE, "reached the horizon": BLUE, "failed it": "#e0561b" };
const THEIR_COLOURS = { "met the property": "#009e73", "reached the horizon": "#009e73", "failed it": "#9b3fb5" };

function runStyle({ outcome, theirs, picked }) {
  const color = (theirs ? THEIR_COLOURS : OUTCOME_COLOURS)[outcome] ?? (theirs ? "#b89b72" : "#777777");
  return { color, width: picked ? 2.2 : 1.3, dash: picked ? "dot" : "solid" };
}

class RunCharts {
  constructor(section, report) {
    Object.assign(this, { section, report, charts: [] });
  }

  show(answer, plane) {
    const { runs } = answer;
    this.charts.splice(0).forEach((chart) => chart.remove());
    this.section.hidden = !runs.length;
    if (!runs.length) return;
    const isCompared = runs.some((run) => run.theirs);
    const under = isCompared ? " under our policy and the controller" : answer.hasPolicy ? " under the policy" : "";
    byId("runs-title").textContent =
      counted(runs.length, "run") + under + (this.report.answers.length > 1 ? ` (${answer.name})` : "");
    byId("runs-source").textContent = this.source(runs);
    const whose = (run) => (isCompared ? (run.theirs ? "the controller: " : "our policy: ") : "");
    const kinds = new Map();
    for (const run of runs) {
      const kind = [run.theirs, run.picked, run.outcome].join();
      kinds.set(kind, [run, (kinds.get(kind)?.[1] ?? 0) + 1]);
    }
    const key = [...kinds.values()].map(([run, n]) => ({
      name: `${whose(run)}${n} ${run.picked ? "picked out: " : ""}${run.outcome}`,
      colour: runStyle(run).color,
      stroke: run.picked ? "dotted" : "solid",
    }));
    if (plane?.up) this.paths(runs, plane, key);
    this.report.grid.axes.forEach((axis, index) =>
      this.variable(answer, axis, index, this.charts.length ? [] : key),
    );
    byId("run-inputs").textContent = this.inputs(answer, isCompared).join(" ");
  }

  source(runs) {
    const [first] = runs.filter((run) => !run.picked);
    const random = this.report.hasDisturbances ? ", with disturbances at random" : "";
    const parts = [];
    if (first?.real) parts.push("These are the first of the real runs that were counted.");
    else if (first) {
      parts.push(`Drawn from a law fitted to the samples, not from the real system${random}. They show what happens, and prove nothing.`);
      if (runs.some((run) => run.theirs)) parts.push("The controller's are real.");
    }
    if (runs.some((run) => run.picked))
      parts.push("The dotted ones are real runs, picked out because they broke the property.");
    return parts.join(" ");
  }

  add() {
    this.charts.push(new Chart(byId("run-charts"), 0.7));
    return this.charts.at(-1);
  }

  paths(runs, plane, key) {
    const [across, up] = [plane.across, plane.up].map((axis) => this.report.grid.axes.indexOf(axis));
    const regions = regionsOn(this.report, plane, null);
    const traces = runs.map((run) => {
      const [{ states }, style] = [run, runStyle(run)];
      const marker = { color: style.color, size: states[0].map((_, step) => (step ? 0 : 8)), line: { width: 0 } };
      return line(
        states[across],
        states[up],
        style,
        { mode: "lines+markers", marker, opacity: 0.8 },
      );
    });
    const layout = { xaxis: variableLayout(plane.across), yaxis: variableLayout(plane.up) };
    const chart = this.add();
    chart.draw("The runs' paths", [...regions.traces, ...traces], layout, [...key, ...regions.key]);
    chart.caption.textContent = "A dot marks each start.";
  }

  /** With the limits that the property has. The range is one of them only if it says so, or a run leaves it. */
  variable({ runs, labels, atStake }, axis, index, key) {
    const [least, greatest] = extent(runs.flatMap((run) => run.states[index]));
    const reach = greatest - least; // a border further off than this would flatten the runs
    const [shapes, edges] = [[], []];
    const borders = this.report.regions.filter(({ name }) => labels.includes(name)).map((region) => [
      region.name,
      region.sides[index],
      region.colour,
    ]);
    const isLeft = least < axis.lines[0] || greatest > axis.lines.at(-1);
    if (axis.edge === "leave" && !axis.listed && (isLeft || (labels.includes("outside") && atStake.includes(axis.name))))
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

  /** Draws those that a chart suits, and returns a sentence for each of the others. */
  inputs({ runs, onlyAction }, isCompared) {
    const { names, inputs } = this.report.plant;
    const columns = inputs.map((input, index) => [titled(input), index + 1, short]);
    if (!inputs.length) columns.push(["the action", 0, (index) => names[index]]);
    const said = onlyAction === null ? [] : [`The policy is constant: it always takes ${names[onlyAction]}.`];
    for (const [title, column, named] of columns) {
      const valuesOf = (run) => run.taken[column].filter((value) => value !== null && (column || value >= 0));
      const drawn = [];
      for (const theirs of onlyAction === null ? [false, true] : [true]) {
        const own = runs.filter((run) => run.theirs === theirs && run.taken && valuesOf(run).length);
        const opening = isCompared ? `Under ${theirs ? "the controller" : "our policy"}` : "In these runs";
        const gist = own.length && seriesGist(`${opening}, ${title}`, own.map(valuesOf), named);
        if (gist) said.push(gist);
        else drawn.push(...own);
      }
      if (!drawn.length) continue;
      const tickvals = [...new Set(drawn.flatMap(valuesOf))];
      const ticks = column ? {} : { tickvals, ticktext: tickvals.map((index) => literal(names[index])) };
      // An action lasts until the next step.
      const held = (run) => run.taken[column].concat(run.taken[column].slice(-1));
      this.series(drawn, capital(title), held, "hv", { yaxis: axisLayout(column ? title : "action", ticks) });
    }
    return said;
  }

  series(runs, title, valuesOf, shape, layout, key) {
    const traces = runs.map((run) => {
      const [values, style] = [valuesOf(run), { ...runStyle(run), shape }];
      return line([...values.keys()], values, style, {
        opacity: 0.7,
        mode: values.length > 1 ? "lines" : "markers",
        marker: { color: style.color },
      });
    });
    const last = Math.max(...runs.map((run) => run.states[0].length - 1));
    this.add().draw(`${title} along the runs`, traces, { xaxis: stepLayout(last), ...layout }, key);
  }
}
