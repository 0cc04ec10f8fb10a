// Reads a policy's table. Its rows are steps, or for a formula with several temporal operators its progress.

function rowText(policy, row) {
  if (policy.progress) return `while ${policy.progress.names[row]} remains`;
  if (!policy.endless || row < policy.allRows - 1) return `at step ${row}`;
  return row ? `from step ${row} on` : "at every step";
}

/** Whether the cell decides the property, so that the action no longer matters. */
function isSettled({ grid }, answer, cell, row) {
  const { progress } = answer.policy;
  return progress ? progress.ended[progress.after(row * grid.cells + cell)] : answer.decided(cell);
}

/** The names of those that the shield allows, which are stored as a bit each. */
function allowedActions({ grid, actions }, { policy }, cell, row) {
  const first = (row * grid.cells + cell) * Math.ceil(actions.names.length / 8);
  return actions.names.filter((_, action) => policy.allowed(first + (action >> 3)) & (128 >> (action % 8)));
}
