// What a map can show. A layer gives each cell a number, or null where there are too few data. It has either
// a `range` and `colours`, or `names` for its numbers and a `colourOf` each.

const SHADES = ["#ffffe5", "#d9f0b4", "#8fd3bd", "#41a6c4", "#2b62ad"];
const WARM_SHADES = ["#fff7ec", "#fdd49e", "#fc8d59", "#d7301f"];
const TWO_SIDED = ["#3b6fc0", "#f6ecc0", "#d0452f"];
const FEW_COLOURS = [
  "#80b1d3",
  "#fdb462",
  "#b3de69",
  "#bebada",
  "#fb8072",
  "#8dd3c7",
  "#ffed6f",
  "#bc80bd",
  "#fccde5",
];
const MOST_NAMED_ACTIONS = 12; // with more, the map of an input says more than that of the actions
const VERDICTS = Object.keys(VERDICT_COLOURS);

function layersOf(report, answer) {
  const known = (value) => (cell) => (answer.unknown(cell) ? null : value(cell));
  const bound = (title, value) => ({
    title,
    value: known(value),
    range: answer.range,
    colours: SHADES,
    band: true,
  });
  const layers = {
    lower: bound("lower bound", answer.lower),
    upper: bound("upper bound", answer.upper),
    estimate: bound("estimate", answer.estimate),
    width: {
      title: "width of the bounds",
      value: known((cell) => answer.upper(cell) - answer.lower(cell)),
      range: [0, answer.range[1] - answer.range[0]],
      colours: WARM_SHADES,
    },
  };
  if (report.grid.axes.length === 1) {
    // A curve has room for both bounds.
    delete layers[answer.assured === "lower" ? "upper" : "lower"];
    layers[answer.assured].title = "bounds";
  }
  if (answer.verdict) {
    const isOpen = (cell) => answer.unknown(cell) && VERDICTS[answer.verdict(cell)] === "undecided";
    const value = (cell) => (isOpen(cell) ? null : answer.verdict(cell));
    layers.verdict = {
      title: "verdict",
      value,
      names: VERDICTS,
      colourOf: (i) => VERDICT_COLOURS[VERDICTS[i]],
    };
  }
  if (answer.theirs?.bounds) {
    const value = answer.theirs.bounds[Number(answer.assured === "upper")];
    layers.theirs = { title: `${answer.assured} bound under the controller`, value, range: answer.range, colours: SHADES };
  }
  if (answer.policy) Object.assign(layers, policyLayers(report, answer));
  if (report.samples)
    layers.samples = { title: "number of samples", value: report.samples, colours: SHADES, whole: true };
  if (report.actions.names.length > 1) {
    const range = [0, report.actions.names.length];
    layers.tried = {
      title: "number of actions with enough data",
      value: report.tried,
      range,
      colours: SHADES,
      whole: true,
    };
  }
  return layers;
}

/** These depend on the policy's row too, which is its step or its progress. */
function policyLayers(report, answer) {
  const [{ grid, actions }, { allowed, rule }] = [report, answer.policy];
  const settled = (cell, row) => isSettled(report, answer, cell, row);
  const count = actions.names.length;
  const chosen = (cell, row) => {
    const action = answer.policy.action(row * grid.cells + cell);
    return action < 0 ? null : action;
  };
  const hue = (i) => `hsl(${Math.round((i * 137.5) % 360)}, 60%, ${55 + 10 * (i % 3)}%)`;
  const layers = {
    action: {
      title: "action",
      value: (cell, row) => (settled(cell, row) ? count : chosen(cell, row)),
      names: [...actions.names, "already decided"],
      settled: count,
      colourOf: (i) => (i === count ? "#ffffff" : count > FEW_COLOURS.length ? hue(i) : FEW_COLOURS[i]),
    },
  };
  actions.inputs.forEach((input, index) => {
    layers[`input${index}`] = {
      title: `input ${titled(input)}`,
      value: (cell, row) => (settled(cell, row) ? null : (input.values[chosen(cell, row)] ?? null)),
      range: [Math.min(...input.values), Math.max(...input.values)],
      colours: TWO_SIDED,
      grey: "already decided, or too few data",
    };
  });
  if (allowed) {
    layers.allowed = {
      title: "number of allowed actions",
      value: (cell, row) =>
        settled(cell, row) ? null : allowedActions(report, answer, cell, row).length || null,
      range: [0, count],
      colours: SHADES,
      whole: true,
      grey: "already decided, or too few data",
    };
  }
  for (const layer of Object.values(layers)) layer.byRow = true;
  if (rule) {
    const value = (cell) => (answer.decided(cell) ? count : rule.action(cell) < 0 ? null : rule.action(cell));
    layers.rule = { ...layers.action, title: "action of the one rule", value, byRow: false };
  }
  return layers;
}

/** The two that a reader sees first. */
function firstLayers({ grid, actions }, answer) {
  const byInput = actions.names.length > MOST_NAMED_ACTIONS && actions.inputs.length;
  const other = grid.axes.length === 1 ? "width" : answer.assured === "lower" ? "upper" : "lower";
  const second = answer.policy ? (byInput ? "input0" : "action") : answer.verdict ? "verdict" : other;
  return [answer.assured, second];
}
