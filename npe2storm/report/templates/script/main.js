// Starts the page.

async function main() {
  const [library, report] = await Promise.all([inflated("library"), unpacked("report")]);
  document.head.append(element("script", {}, new TextDecoder().decode(library)));
  report.grid = new Grid(report.axes);
  document.body.classList.add("live");

  const runs = new RunCharts(byId("runs"), report);
  const [onLattice, dataCharts] = [!report.histograms, byId("coverage")];
  const coverage = onLattice && dataCharts && new CoverageMaps(dataCharts, report);
  const onView = (answer, plane) => {
    byId("question").textContent = answer.question;
    afterPainting(() => runs.show(answer, plane));
    if (coverage) afterPainting(() => coverage.show(plane));
  };
  const explorer = onLattice ? new Explorer(report, onView) : { open: onView };
  const property = byId("property");
  setOptions(property, numbered(report.answers.map((answer) => answer.name)));
  property.parentElement.hidden = report.answers.length < 2;
  property.onchange = () => explorer.open(report.answers[property.value]);
  property.onchange();
  afterPainting(() => {
    if (!onLattice && dataCharts) showHistograms(dataCharts, report);
    if (report.calibration) showCalibration(byId("fit-charts"), report.calibration);
    if (report.residuals?.length) showResiduals(byId("fit-charts"), report);
    document.body.classList.add("drawn");
  });
  fitForPrinting();

  // In a notebook the page is a frame, which must be told how tall to be.
  const frame = window.frameElement;
  if (frame)
    new ResizeObserver(() => (frame.height = document.documentElement.offsetHeight + 4)).observe(
      document.body,
    );
}

/** What lies further down the page waits for the maps that the reader is looking at. */
function afterPainting(draw) {
  requestAnimationFrame(() => setTimeout(draw));
}

main();
