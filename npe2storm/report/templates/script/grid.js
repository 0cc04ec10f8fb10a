// The cells, numbered and bordered as in space/grid.py and space/axis.py.

class Axis {
  constructor(keys) {
    Object.assign(this, keys);
    this.borders ??= this.lines;
    this.cells = this.lines.length - 1;
    // Enough to tell neighbouring lines apart, as in Unix times or on a fine grid.
    const [lo, hi] = [this.lines[0], this.lines.at(-1)];
    this.digits = Math.min(
      Math.max(6, 2 + Math.ceil(Math.log10((Math.max(-lo, hi) * this.cells) / (hi - lo)))),
      17,
    );
  }

  /** A value near the middle of the cell, with few digits. */
  middle(cell) {
    if (cell in this.only) return this.only[cell];
    const [lo, hi] = this.lines.slice(cell, cell + 2);
    const places = 1 - Math.floor(Math.log10((hi - lo) * 1.001));
    return Number(((lo + hi) / 2).toFixed(Math.min(Math.max(places, 0), 100)));
  }

  folded(value) {
    const [lo, hi] = [this.lines[0], this.lines.at(-1)];
    if (this.edge === "clip") return Math.min(Math.max(value, lo), hi);
    const [start, length] = [this.borders[0], hi - lo];
    if (this.edge !== "wrap" || (start <= value && value <= this.borders.at(-1))) return value;
    return start + ((((value - start) % length) + length) % length);
  }

  /** -1 beyond the range. */
  cellOf(given) {
    const value = this.folded(given);
    if (!(this.borders[0] <= value && value <= this.borders.at(-1))) return -1;
    let [first, last] = [0, this.cells - 1];
    while (first < last) {
      const middle = (first + last + 1) >> 1;
      if (this.borders[middle] <= value) first = middle;
      else last = middle - 1;
    }
    return first;
  }

  /** Whether the variable can have this value. */
  takes(value) {
    const cell = this.cellOf(value);
    return cell >= 0 && (!this.listed || value === this.only[cell]);
  }

  /** Of one cell, or of those up to the `last`. */
  cellText(cell, last = cell) {
    const span = new Set([this.only[cell] ?? this.lines[cell], this.only[last] ?? this.lines[last + 1]]);
    const text = this.labels.slice(cell, last + 1).join(" or ") || [...span].map((end) => short(end, this.digits)).join(" to ");
    return `${this.name} ${text} ${this.unit}`.trimEnd();
  }
}

class Grid {
  constructor(axes) {
    this.axes = axes.map((keys) => new Axis(keys));
    this.cells = 1;
    for (const axis of [...this.axes].reverse()) {
      axis.stride = this.cells;
      this.cells *= axis.cells;
    }
  }

  /** Of a point within the ranges. */
  cellOf(point) {
    return this.axes.reduce((cell, axis, index) => cell + axis.cellOf(point[index]) * axis.stride, 0);
  }

  position(cell, axis) {
    return Math.floor(cell / axis.stride) % axis.cells;
  }

  /** The cell with another position on one axis. */
  moved(cell, axis, position) {
    return cell + (position - this.position(cell, axis)) * axis.stride;
  }

  middle(cell) {
    return this.axes.map((axis) => axis.middle(this.position(cell, axis)));
  }

  pointText(point) {
    const text = ({ name, labels, unit }, index) => `${name} ${labels[point[index]] ?? point[index]} ${unit}`;
    return this.axes.map((axis, index) => text(axis, index).trimEnd()).join(", ");
  }

  cellText(cell, axes = this.axes) {
    return axes.map((axis) => axis.cellText(this.position(cell, axis))).join(", ");
  }

  /** The cells that touch the point, which are several if it lies on a line. */
  touching(point, cell) {
    let cells = [cell];
    this.axes.forEach((axis, index) => {
      const position = this.position(cell, axis);
      const side = axis.lines.slice(position, position + 2).indexOf(axis.folded(point[index]));
      const next = position + 2 * side - 1;
      if (side >= 0 && !(position in axis.only) && next >= 0 && next < axis.cells) {
        cells = cells.concat(cells.map((each) => this.moved(each, axis, next)));
      }
    });
    return cells;
  }
}

/** The grid seen along one or two axes. A place is a column and a row, numbered row by row. */
class Plane {
  constructor(grid, across, up) {
    Object.assign(this, { grid, across, up, width: across.cells, height: up?.cells ?? 1 });
    this.size = this.width * this.height;
    this.hidden = grid.axes.filter((axis) => axis !== across && axis !== up);
    this.depth = grid.cells / this.size;
  }

  /** The cell at each place, where the hidden variables are as in `cell`. */
  slice(cell) {
    const corner = this.hidden.reduce((sum, axis) => sum + this.grid.position(cell, axis) * axis.stride, 0);
    const [cells, rise] = [new Int32Array(this.size), this.up?.stride ?? 0];
    for (let row = 0, place = 0; row < this.height; row++) {
      for (let column = 0; column < this.width; column++) {
        cells[place++] = corner + column * this.across.stride + row * rise;
      }
    }
    return cells;
  }

  /** Calls `visit(place, cell)` for every cell of the grid. */
  sweep(visit) {
    let offsets = [0];
    for (const { cells, stride } of this.hidden) {
      offsets = offsets.flatMap((offset) => Array.from({ length: cells }, (_, i) => offset + i * stride));
    }
    this.slice(0).forEach((first, place) => {
      for (const offset of offsets) visit(place, first + offset);
    });
  }

  /** Of the cells behind each place, the one with the least score. */
  least(score) {
    const [cells, scores] = [this.slice(0), new Float64Array(this.size).fill(Infinity)];
    this.sweep((place, cell) => {
      const own = score(cell);
      if (own < scores[place]) [cells[place], scores[place]] = [cell, own];
    });
    return cells;
  }

  totals(value) {
    const sums = new Float64Array(this.size);
    this.sweep((place, cell) => (sums[place] += value(cell)));
    return sums;
  }
}
