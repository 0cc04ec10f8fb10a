"""The files that a run adds to its model and property files."""

from pathlib import Path

from npe2storm.pctl.staging import Staging
from npe2storm.report.counterexamples import write_counterexamples
from npe2storm.report.document import result_document
from npe2storm.report.page import report_html
from npe2storm.report.tables import write_bounds, write_policy, write_states
from npe2storm.results.folder import COUNTEREXAMPLES_FILE, POLICY_FILE, write_result_file
from npe2storm.results.result import Result


def write_results(result: Result, folder: Path) -> None:
    """Call it last: result.json lists every other file in `folder` as the run's own."""
    write_bounds(result, folder / "bounds.csv")
    if any(answer.policy is not None for answer in result.answers.values()):
        write_policy(result, folder / POLICY_FILE)
    write_counterexamples(result, folder / COUNTEREXAMPLES_FILE)
    stages = Staging.of(result.model.labels).stages if result.model else 1
    write_states(result.model_states, folder / "model.states.csv", stages)
    (folder / "report.html").write_text(report_html(result, folder), encoding="utf-8")
    write_result_file(result_document(result), folder)
