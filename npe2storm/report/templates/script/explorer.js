// Keeps what the reader has chosen, and the maps and the readout in step with it.

const ARROWS = {
  ArrowLeft: ["across", -1],
  ArrowRight: ["across", 1],
  ArrowDown: ["up", -1],
  ArrowUp: ["up", 1],
};

const MOST_PAINTED = 1e6; // places
const SAME_SPOT = 10; // pixels

class Explorer {
  /** `onView(answer, plane)` is called when either of them changes. */
  constructor(report, onView) {
    Object.assign(this, { report, grid: report.grid, onView });
    const names = numbered(this.grid.axes.map((axis) => axis.name));
    setOptions(byId("across"), names, 0);
    setOptions(byId("up"), names, 1);
    for (const id of ["across", "up"]) {
      byId(id).parentElement.hidden = names.length < 2;
      byId(id).onchange = () => this.turn(id);
    }
    byId("behind").parentElement.hidden = names.length < 3;
    for (const id of ["behind", "stretch", "step", "progress"]) byId(id).oninput = () => this.refresh();
    this.fields = new StateFields(
      byId("state"),
      this.grid,
      (point) => this.type(point),
      (axis, position) => this.move(axis, position),
    );
    this.panels = [0, 1].map((index) => this.panel(index));
    this.plane = new Plane(this.grid, ...this.grid.axes);
  }

  panel(index) {
    const select = element("select", { id: `layer-${index}`, oninput: () => this.refresh() });
    const panel = { select };
    const pointer = {
      // Plotly also reports a pointer at rest, whenever the map is drawn anew.
      onPoint: (place, row) => this.isPointing && this.read(this.cells[place], row),
      onLeave: () => this.read(),
      onPick: (place, row) => {
        if (row !== undefined) byId("step").value = row;
        this.choose(this.cells[place]);
      },
      onReset: () => setTimeout(() => this.undo()), // once Plotly has reported the second click
    };
    panel.map = new StateMap(byId("maps"), pointer, element("label", {}, "Show ", select));
    Object.assign(panel.map.plot, {
      tabIndex: 0,
      role: "application",
      onkeydown: (event) => this.press(event),
      onpointermove: (event) => (this.isPointing = event.pointerType !== "touch"),
      onpointerdown: (event) => this.touch(event, panel.map.plot),
    });
    return panel;
  }

  /** Plotly keeps a click from giving the focus. A click may also turn out to be half of a double one. */
  touch({ x, y }, plot) {
    plot.focus({ preventScroll: true, focusVisible: false });
    const { cell, point } = this;
    this.touches = [this.touches?.[1], { x, y, cell, point, step: byId("step").value }];
  }

  /** A double click zooms out, and chooses nothing. */
  undo() {
    const [first, second] = this.touches;
    if (!first || Math.hypot(first.x - second.x, first.y - second.y) > SAME_SPOT) return;
    byId("step").value = first.step;
    this.choose(first.cell, first.point);
  }

  open(answer) {
    this.answer = answer;
    this.layers = { ...answer.layers, ...this.report.layers };
    const offered = Object.entries(this.layers).map(([key, { title }]) => [key, title]);
    answer.firstLayers.forEach((key, index) =>
      setOptions(this.panels[index].select, offered, key),
    );
    const extremes = ["least", "greatest"].map((end) => [end, `where the ${answer.assured} bound is ${end}`]);
    setOptions(byId("behind"), [["slice", "as in the state above"], ...extremes]);
    const { rows = 1, rowNames, progress } = answer.policy ?? {};
    byId("step").parentElement.hidden = rows < 2 || progress;
    Object.assign(byId("step"), { max: rows - 1, value: 0 });
    byId("progress").parentElement.hidden = !progress;
    const open = numbered(progress ? rowNames.slice(0, rows) : []).filter(
      ([row]) => !row || !progress.ended[row],
    );
    setOptions(byId("progress"), open, 0);
    this.onView(answer, this.plane);
    // The reader's state stays, so that properties can be compared there.
    if (this.point) this.refresh();
    else this.choose(answer.firstCell, answer.firstPoint);
  }

  get row() {
    return Number(byId(this.answer.policy?.progress ? "progress" : "step").value);
  }

  turn(changed) {
    const other = changed === "up" ? "across" : "up";
    if (byId(other).value === byId(changed).value)
      byId(other).value = this.grid.axes.indexOf(this.plane[changed]);
    this.plane = new Plane(this.grid, ...["across", "up"].map((id) => this.grid.axes[byId(id).value]));
    this.onView(this.answer, this.plane);
    this.refresh();
  }

  choose(cell, point) {
    [this.cell, this.point] = [cell, point ?? this.grid.middle(cell)];
    this.refresh();
  }

  move(axis, position) {
    const point = this.grid.axes.map((each, index) =>
      each === axis ? axis.middle(position) : this.point[index],
    );
    this.choose(this.grid.moved(this.cell, axis, position), point);
  }

  type(point) {
    const placed = (cell, axis, index) =>
      axis.takes(point[index]) ? this.grid.moved(cell, axis, axis.cellOf(point[index])) : cell;
    this.choose(this.grid.axes.reduce(placed, this.cell), point);
  }

  press(event) {
    const [side, sign] = ARROWS[event.key] ?? [];
    const axis = this.plane[side];
    if (!axis) return;
    event.preventDefault();
    const position = this.grid.position(this.cell, axis) + sign * (event.shiftKey ? 10 : 1);
    this.move(axis, Math.min(Math.max(position, 0), axis.cells - 1));
  }

  /** The numbers change at once. The maps follow once a frame, however fast a slider moves. */
  refresh() {
    this.isPointing = false;
    this.fields.show(this.point, this.cell);
    this.read();
    byId("maps").ariaBusy = "true";
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => {
      this.paint();
      byId("maps").ariaBusy = "false";
    });
  }

  /** Of the cell under the pointer, or else of the chosen state. */
  read(cell = this.cell, row = this.row) {
    const { answer, report, grid } = this;
    const isPointed = cell !== this.cell || row !== this.row;
    const point = isPointed ? grid.middle(cell) : this.point;
    const stray = grid.axes.find((axis, index) => !axis.takes(point[index]));
    if (answer.policy) byId("step-text").textContent = answer.policy.rowNames[this.row];
    byId("probe").classList.toggle("pointed", isPointed);
    byId("probed").textContent = isPointed
      ? `Under the pointer: ${grid.pointText(point)}. Click to choose it.`
      : `Chosen: ${grid.pointText(point)}`;
    byId("caveat").textContent = stray || isPointed ? "" : caveatOf(report, point, cell);
    const facts = stray
      ? [["bounds", capital(answer.quantity), `nothing is claimed: ${stray.name} takes no such value here`]]
      : factsOf(report, answer, { cell, point, isStart: !isPointed && this.isAtStart }, row);
    showFacts(byId("readout"), facts);
  }

  paint() {
    const { answer, plane, grid } = this;
    const [behind, stretch] = [byId("behind").value, byId("stretch").checked];
    const held = behind === "slice" ? grid.cellText(this.cell, plane.hidden) : behind;
    const view = JSON.stringify([answer.name, plane.across.name, plane.up?.name, held]);
    if (view !== this.view) {
      const sign = behind === "least" ? 1 : -1;
      this.cells =
        behind === "slice"
          ? plane.slice(this.cell)
          : plane.least((cell) => sign * answer[answer.assured](cell));
      this.regions = regionsOn(this.report, plane, behind === "slice" ? this.cells : null);
      this.view = view;
    }
    // Cells that decide the property at once, like a goal's, would use up the scale.
    const isOpen = (index) => !answer.decided(this.cells[index % plane.size]);
    for (const panel of this.panels) {
      const layer = this.layers[panel.select.value];
      const rows = layer.by_row ? this.stepsAtOnce : 0;
      const row = layer.by_row && !rows ? this.row : null;
      const picture = JSON.stringify([view, panel.select.value, row, stretch]);
      if (picture !== panel.picture) {
        const values = [];
        for (let each = 0; each < (rows || 1); each++) {
          for (const cell of this.cells) values.push(numberOf(layer, cell, (row ?? each) * grid.cells + cell));
        }
        panel.map.show({
          layer,
          plane,
          values,
          regions: this.regions,
          rows,
          answer,
          isOpen: layer.whole ? undefined : isOpen,
          stretch,
        });
        panel.map.caption.textContent = this.captionOf(layer, row, behind);
        panel.picture = picture;
      }
      panel.map.mark(...[plane.across, plane.up].map((axis) => axis && this.marked(axis)));
    }
  }

  /** Whether the start's own claim holds for the chosen state. */
  get isAtStart() {
    const [lo, hi] = this.answer.start?.box ?? [];
    return this.answer.start?.everywhere && this.point.every((value, index) => lo[index] <= value && value <= hi[index]);
  }

  /** With one variable, a map has room for all of a policy's steps. */
  get stepsAtOnce() {
    const { rows, progress } = this.answer.policy;
    return this.plane.up || progress || rows * this.plane.size > MOST_PAINTED ? 0 : rows;
  }

  /** Where the ring stands on an axis. */
  marked(axis) {
    const value = this.point[this.grid.axes.indexOf(axis)];
    return axis.takes(value) ? axis.folded(value) : axis.middle(this.grid.position(this.cell, axis));
  }

  captionOf(layer, row, behind) {
    const { answer, plane } = this;
    const parts = row === null ? [] : [`The ${layer.title} ${answer.policy.rowNames[row]}.`];
    if (plane.hidden.length && behind === "slice")
      parts.push(`Slice at ${this.grid.cellText(this.cell, plane.hidden)}.`);
    else if (plane.hidden.length)
      parts.push(
        `Of the ${plane.depth} cells behind each place, the one ${byId("behind").selectedOptions[0].text}.`,
      );
    if (layer.by_row && answer.policy.landing && row !== 0) parts.push("It may change within a cell; this is at the centres.");
    if (layer.by_row && answer.policy.rows < answer.policy.allRows) {
      parts.push(
        `This page holds ${answer.policy.rows} of the policy's ${answer.policy.allRows} rows; policy.csv has all.`,
      );
    }
    return parts.join(" ");
  }
}
