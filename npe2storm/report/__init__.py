"""Tables, plots and the HTML page."""

from npe2storm.report.folder import write_results
from npe2storm.report.page import notebook_html
from npe2storm.report.tables import write_states
from npe2storm.report.text import summary_text

__all__ = ["notebook_html", "summary_text", "write_results", "write_states"]
