// Draws the regions: solid around the places that lie wholly within one, dotted around those that may.

/** `cells` are those of a slice; without them, a place stands for all the cells behind it. */
function regionsOn(report, plane, cells) {
  const drawn = { traces: [], shapes: [], key: [] };
  for (const region of report.regions) {
    const shares = cells ? cells.map(region.share) : plane.totals(region.share);
    const whole = 2 * (cells ? 1 : plane.depth);
    const [colour, possibly] = [region.colour, (place) => shares[place] > 0];
    if (!shares.some((share) => share > 0)) continue;
    if (!plane.up) {
      drawn.shapes.push(...strips(plane, possibly, colour, drawn.key.length));
      drawn.key.push({ name: region.name, colour, stroke: "solid" });
      continue;
    }
    const borders = [["solid", region.name, (place) => shares[place] === whole]];
    if (shares.some((share) => share > 0 && share < whole)) {
      borders.push(["dotted", `partly ${region.name}`, possibly]);
    }
    for (const [stroke, name, inside] of borders) {
      const [x, y] = outline(plane, inside);
      if (!x.length) continue;
      // The white beneath keeps a line apart from any colour of the map.
      drawn.traces.unshift(line(x, y, { color: "#ffffffb0", width: 4.5 }));
      drawn.traces.push(
        line(x, y, { color: colour, width: 2.5, dash: stroke === "solid" ? stroke : "3px,3px" }),
      );
      drawn.key.push({ name, colour, stroke });
    }
  }
  return drawn;
}

/** The stretches of 0 to `length` where `holds` does, each as its first index and one past its last. */
function* stretches(length, holds) {
  for (let first = 0, end = 0; end <= length; end++) {
    if (end < length && holds(end)) continue;
    if (first < end) yield [first, end];
    first = end + 1;
  }
}

function outline({ across, up, width, height }, inside) {
  const at = (column, row) =>
    column >= 0 && column < width && row >= 0 && row < height && inside(row * width + column);
  const [x, y] = [[], []];
  for (let column = 0; column <= width; column++) {
    for (const [first, end] of stretches(height, (row) => at(column - 1, row) !== at(column, row))) {
      x.push(across.lines[column], across.lines[column], null);
      y.push(up.lines[first], up.lines[end], null);
    }
  }
  for (let row = 0; row <= height; row++) {
    for (const [first, end] of stretches(width, (column) => at(column, row - 1) !== at(column, row))) {
      x.push(across.lines[first], across.lines[end], null);
      y.push(up.lines[row], up.lines[row], null);
    }
  }
  return [x, y];
}

/** With one variable, a region is a strip above the plot. */
function strips({ across, width }, inside, colour, level) {
  const above = { yref: "paper", ysizemode: "pixel", yanchor: 1, y0: 2 + 6 * level, y1: 6 + 6 * level };
  const style = { type: "rect", fillcolor: colour, line: { width: 0 }, ...above };
  return [...stretches(width, inside)].map(([first, end]) => ({
    ...style,
    x0: across.lines[first],
    x1: across.lines[end],
  }));
}
