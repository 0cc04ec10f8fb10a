// The state as a field and a slider for each variable.

class StateFields {
  /** `onType(point)` gets what was typed, and `onSlide(axis, position)` a slider's cell. */
  constructor(parent, grid, onType, onSlide) {
    this.grid = grid;
    this.rows = grid.axes.map((axis, index) => {
      const id = `state-${index}`;
      const field = axis.labels.length
        ? element("select", { id })
        : element("input", { id, type: "number", step: "any" });
      if (axis.labels.length) setOptions(field, numbered(axis.labels));
      const slider = element("input", {
        type: "range",
        min: 0,
        max: axis.cells - 1,
        ariaLabel: `Cell of ${axis.name}`,
      });
      field.oninput = () => onType(this.rows.map((row) => parseFloat(row.field.value)));
      slider.oninput = () => onSlide(axis, slider.valueAsNumber);
      parent.append(
        element(
          "div",
          { className: "variable" },
          element("label", { htmlFor: id }, titled(axis)),
          field,
          slider,
        ),
      );
      return { axis, field, slider };
    });
  }

  show(point, cell) {
    this.rows.forEach(({ axis, field, slider }, index) => {
      // What is being typed stays as it is.
      if (!Object.is(parseFloat(field.value), point[index])) field.value = point[index];
      slider.value = this.grid.position(cell, axis);
      slider.ariaValueText = axis.cellText(slider.valueAsNumber);
    });
  }
}
