// All that is known of one cell, in words.

/** Each fact is a key for the element, a heading and a text. */
function factsOf(report, answer, cell, row) {
  const { grid, actions } = report;
  const facts = [
    ["bounds", capital(answer.quantity), intervalText(answer.lower(cell), answer.upper(cell))],
    ["guarantee", "Guarantee", answer.guarantee],
  ];
  if (answer.verdict) facts.push(["verdict", "Verdict", VERDICTS[answer.verdict(cell)]]);
  if (answer.policy) facts.push(...policyFacts(report, answer, cell, row));
  facts.push([
    "estimate",
    "Estimate",
    answer.unknown(cell) ? "none" : `${answer.estimate(cell)}, with no guarantee`,
  ]);
  if (answer.model) {
    const [lower, upper] = answer.model;
    facts.push(["model", report.checker, `${intervalText(lower(cell), upper(cell))} on the interval model`]);
  }
  const regions = report.regions
    .filter(({ share }) => share(cell))
    .map(({ name, share }) =>
      name === "start" ? "a start" : `${share(cell) === 1 ? "partly " : ""}in "${name}"`,
    );
  facts.push(["cell", `Cell ${cell}`, [grid.cellText(cell), ...regions].join("; ")]);
  if (report.samples) {
    const parts = [counted(report.samples(cell), "sample")];
    if (answer.unknown(cell) || !report.tried(cell)) parts.push("too few data here");
    else if (actions.names.length > 1)
      parts.push(`enough data for ${report.tried(cell)} of ${actions.names.length} actions`);
    facts.push(["data", "Data", parts.join("; ")]);
  }
  return facts;
}

function policyFacts({ grid, actions }, answer, cell, row) {
  const { policy } = answer;
  const name = actions.names[policy.action(row * grid.cells + cell)] ?? "none has enough data";
  const aside = answer.decided(cell) ? "; already decided, so any will do" : "";
  return [["action", `Action ${rowText(policy, row)}`, name + aside]];
}

function rowText(policy, row) {
  if (!policy.endless || row < policy.allRows - 1) return `at step ${row}`;
  return row ? `from step ${row} on` : "at every step";
}

/** What keeps a typed state from having its cell's bounds, if anything does. */
function caveatOf({ grid, regions }, point, cell) {
  const around = grid.touching(point, cell);
  const edged = regions.filter(
    ({ name, share }) => name !== "start" && around.some((each) => share(each) !== share(cell)),
  );
  if (!edged.length) return "";
  const names = edged.map(({ name }) => `"${name}"`).join(" and ");
  return `This state lies on the edge of ${names}. The bounds hold for it if it is in the same regions as the cell.`;
}

function showFacts(list, facts) {
  const pair = ([key, heading, text]) =>
    element("div", {}, element("dt", {}, heading), element("dd", { id: `shown-${key}` }, text));
  // It never shrinks, or the map below would jump under the pointer.
  list.style.minHeight = `${list.offsetHeight}px`;
  list.replaceChildren(...facts.map(pair));
}
