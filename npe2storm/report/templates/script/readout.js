// All that is known of one state, in words.

/** Each fact is a key for the element, a heading and a text. At a start, the claim is the start's own. */
function factsOf(report, answer, place, row) {
  const [{ grid, actions }, { cell }] = [report, place];
  const start = place.isStart ? answer.start : null;
  const afresh = row && answer.policy ? ", for a run that starts here afresh" : "";
  const bounds = boundsText([answer.lower, answer.upper], cell);
  const facts = [["bounds", capital(answer.quantity), (start?.bounds ?? bounds) + afresh]];
  const [verdicts, samples] = [answer.layers.verdict, report.layers.samples?.values];
  const verdict = start ? start.verdict : verdicts?.names[verdicts.values(cell)];
  if (verdict) facts.push(["verdict", "Verdict", verdict]);
  if (answer.policy) facts.push(...policyFacts(report, answer, place, row));
  const theirs = (start && answer.theirs?.start) || (answer.theirs?.bounds && boundsText(answer.theirs.bounds, cell));
  if (theirs) facts.push(["theirs", "The controller", theirs]);
  const estimate = start?.estimate ?? (answer.unknown(cell) ? null : decimal(answer.estimate(cell)));
  facts.push(
    ["guarantee", "Guarantee", (start ?? answer).guarantee],
    ["estimate", "Estimate", estimate === null ? "none" : `${estimate}, with no guarantee`],
  );
  if (start) facts.push(["rest", "Rest of the cell", `${bounds}; ${answer.guarantee}`]);
  else if (answer.model) {
    const aside = answer.usesModel ? "" : ", which this answer does not use; no guarantee";
    facts.push(["model", report.checker, `${boundsText(answer.model, cell)} on the interval model${aside}`]);
  }
  const regions = report.regions
    .filter(({ share }) => share(cell))
    .map(({ name, share }) =>
      name === "start" ? "a start" : `${share(cell) === 1 ? "partly " : ""}in "${name}"`,
    );
  facts.push(["cell", `Cell ${cell}`, [grid.cellText(cell), ...regions].join("; ")]);
  if (samples) {
    const parts = [counted(samples(cell), "sample")];
    if (answer.unknown(cell) || !report.tried(cell)) parts.push("too few data here");
    else if (actions.names.length > 1)
      parts.push(`enough data for ${report.tried(cell)} of ${actions.names.length} actions`);
    facts.push(["data", "Data", parts.join("; ")]);
  }
  return facts;
}

function policyFacts(report, answer, place, row) {
  const [{ rowNames, progress, allowed, cost, rule }, { cell }] = [answer.policy, place];
  const [names, index] = [report.actions.names, row * report.grid.cells + cell];
  const named = (action) => names[action] ?? "none has enough data";
  const aside = answer.layers.action.values(index) === answer.layers.action.settled ? "; already decided, so any will do" : "";
  const heading = progress ? "Action" : `Action ${rowNames[row]}`;
  const facts = [["action", heading, named(actionAt(report, answer, place, row)) + aside]];
  if (allowed)
    facts.push(["allowed", "Allowed", allowedActions(report, answer, cell, row).join("; ") || "none"]);
  if (progress) facts.push(["progress", "Next step", rowNames[progress.after(index)]]);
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
  list.replaceChildren(...facts.map(pair));
}
