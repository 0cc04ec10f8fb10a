// All that is known of one cell, in words.

/** Each fact is a key for the element, a heading and a text. */
function factsOf(report, answer, cell, row) {
  const { grid, actions } = report;
  const afresh = row && answer.policy ? ", for a run that starts here afresh" : "";
  const facts = [
    ["bounds", capital(answer.quantity), boundsText([answer.lower, answer.upper], cell) + afresh],
    ["guarantee", "Guarantee", answer.guarantee],
  ];
  if (answer.verdict) facts.push(["verdict", "Verdict", VERDICTS[answer.verdict(cell)]]);
  if (answer.policy) facts.push(...policyFacts(report, answer, cell, row));
  facts.push([
    "estimate",
    "Estimate",
    answer.unknown(cell) ? "none" : `${decimal(answer.estimate(cell))}, with no guarantee`,
  ]);
  if (answer.model) {
    const aside = answer.usesModel ? "" : ", which this answer does not use; no guarantee";
    facts.push(["model", report.checker, `${boundsText(answer.model, cell)} on the interval model${aside}`]);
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

function policyFacts(report, answer, cell, row) {
  const { progress, allowed, cost, rule } = answer.policy;
  const [names, index] = [report.actions.names, row * report.grid.cells + cell];
  const named = (action) => names[action] ?? "none has enough data";
  const aside = isSettled(report, answer, cell, row) ? "; already decided, so any will do" : "";
  const heading = progress ? "Action" : `Action ${rowText(answer.policy, row)}`;
  const facts = [["action", heading, named(answer.policy.action(index)) + aside]];
  if (allowed)
    facts.push(["allowed", "Allowed", allowedActions(report, answer, cell, row).join("; ") || "none"]);
  if (progress) facts.push(["progress", "Then remains", progress.names[progress.after(index)]]);
  if (cost)
    facts.push(["cost", "Cost", `${boundsText(cost.bounds, cell)}, the expected total of "${cost.name}"`]);
  if (rule)
    facts.push([
      "rule",
      "One rule",
      `${named(rule.action(cell))} at every step, with ${boundsText(rule.bounds, cell)}`,
    ]);
  return facts;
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
