"""Tables, plots and the HTML page."""

from npe2storm.report.folder import write_results
from npe2storm.report.page import notebook_html
from npe2storm.report.tables import write_states

__all__ = ["notebook_html", "write_results", "write_states"]
