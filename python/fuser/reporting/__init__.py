"""`fuser.report`: for each graph of a function, its checks, its times and scripts that repeat them."""

from fuser.reporting.examiner import report
from fuser.reporting.results import Check, GraphReport, Report, Timing

__all__ = ["Check", "GraphReport", "Report", "Timing", "report"]
