// Reads a policy's table. Its rows are steps, or for a formula with several temporal operators its progress.

/** At a point of the cell. After its first row, a policy may go by the model's landing states. */
function actionAt({ grid }, { policy: { action, landing } }, { cell, point }, row) {
  if (landing && row) {
    landing.grid ??= new Grid(landing.axes);
    return landing.action(row * landing.grid.cells + landing.grid.cellOf(point));
  }
  const [start, own] = landing?.start ?? [];
  return start?.every((value, index) => value === point[index]) ? own : action(row * grid.cells + cell);
}

/** The names of those that the shield allows, which are stored as a bit each. */
function allowedActions({ grid, actions }, { policy }, cell, row) {
  const first = (row * grid.cells + cell) * Math.ceil(actions.names.length / 8);
  return actions.names.filter((_, action) => policy.allowed(first + (action >> 3)) & (128 >> (action % 8)));
}
