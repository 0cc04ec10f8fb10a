// Where the data lie.

/** All cells behind a place count, so that no hole can hide between slices. */
class CoverageMaps {
  constructor(parent, report) {
    const actions = report.actions.names.length;
    const lacking =
      actions === 1
        ? "cells with too few data"
        : `${report.grid.axes.length > 2 ? "pairs of a cell and an action" : "actions"} with too few data`;
    const layers = [{ ...report.layers.samples, of: report.layers.samples.values }];
    if (report.hasHoles) {
      const of = (cell) => actions - report.tried(cell);
      layers.push({ title: `number of ${lacking}`, of, colours: ["#ffffff", "#8a8a8a"], whole: true });
    }
    this.report = report;
    this.panels = layers.map((layer) => {
      const heading = element("h3", {}, capital(layer.title));
      const panel = { layer };
      panel.map = new StateMap(
        parent,
        { onPoint: (place) => this.read(panel, place), onLeave: () => this.read(panel) },
        heading,
      );
      return panel;
    });
  }

  show(plane) {
    if (plane === this.plane) return;
    this.plane = plane;
    const regions = regionsOn(this.report, plane, null);
    for (const panel of this.panels) {
      panel.values = Array.from(plane.totals(panel.layer.of));
      panel.map.show({ layer: panel.layer, plane, values: panel.values, regions });
      this.read(panel);
    }
  }

  read({ layer, map, values }, place) {
    const { grid, across, up, hidden, width } = this.plane;
    let text = hidden.length ? `Summed over ${hidden.map((axis) => axis.name).join(", ")}.` : "";
    if (place !== undefined) {
      const cell = (place % width) * across.stride + Math.floor(place / width) * (up?.stride ?? 0);
      text = `${grid.cellText(cell, up ? [across, up] : [across])}; ${layer.title}: ${values[place]}`;
    }
    map.caption.textContent = text;
  }
}

/** Without a lattice: where the samples start, a variable at a time, beside the initial set. */
function showHistograms(parent, { grid, histograms, answers }) {
  chartByVariable(parent, grid, "Samples by", (chart, axis, index) => {
    const { lines, counts } = histograms[index];
    const [x0, x1] = answers[0].start.box.map((corner) => corner[index]);
    const stairs = line(lines, [...counts, counts.at(-1)], { color: BLUE, shape: "hv" }, { fill: "tozeroy" });
    const start = { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 1.5 } };
    const layout = { xaxis: variableLayout(axis), yaxis: axisLayout("samples"), shapes: [start] };
    chart.draw(`Samples by ${axis.name}`, [stairs], layout, [
      { name: "initial set", colour: INK, stroke: "solid" },
    ]);
  });
}
