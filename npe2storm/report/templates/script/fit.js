// The evidence on the fit: the held-out calibration, and the residuals of one variable at a time.

function showCalibration(parent, { levels, names, held, colours }) {
  const percent = (shares) => shares.map((share) => 100 * share);
  const key = names.map((name, index) => ({
    name,
    colour: colours[index % colours.length],
    stroke: "solid",
  }));
  const traces = key.map(({ colour }, index) =>
    line(
      percent(levels),
      percent(held[index]),
      { color: colour, width: 2 },
      { mode: "lines+markers", hoverinfo: "x+y" },
    ),
  );
  const scale = { range: [0, 102], ticksuffix: "%" };
  const chart = new Chart(parent, 0.7, element("h3", {}, "Held-out calibration"));
  chart.draw(
    "How often held-out next values fell within the predicted intervals",
    [line([0, 100], [0, 100], { color: "#888888", width: 1, dash: "dash" }), ...traces],
    { xaxis: axisLayout("predicted interval", scale), yaxis: axisLayout("next values within it", scale) },
    [...key, { name: "perfect", colour: "#888888", stroke: "dashed" }],
  );
  chart.caption.textContent = "Below the dashes, the fit is surer than it should be.";
}

function showResiduals(parent, { grid, residuals }) {
  chartByVariable(parent, grid, "Residuals of", (chart, axis, index) => {
    const { title, reach, usual, far, remark } = residuals[index];
    const points = ([x, y], marker) => ({ type: "scatter", mode: "markers", x, y, marker, hoverinfo: "x+y" });
    const traces = [
      points(usual, { color: BLUE, size: 4, opacity: 0.5 }),
      { ...points(far, { color: RED, symbol: "diamond" }), cliponaxis: false, hoverinfo: "x" },
    ];
    const up = { range: [-reach, reach], zeroline: true, zerolinecolor: INK };
    chart.draw(`Residuals of ${axis.name} against the fitted trend`, traces, {
      xaxis: axisLayout(title),
      yaxis: axisLayout(titled({ name: "residual", unit: axis.unit }), up),
    });
    chart.caption.textContent =
      `The next value minus the fitted trend, for ${counted(usual[0].length, "sample")}${remark && `, and ${remark}`}. ` +
      "The band may widen or narrow, but a bend or a step in it is behaviour that the trend has missed.";
  });
}
