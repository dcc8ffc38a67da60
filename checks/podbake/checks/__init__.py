"""Rules over a built image, and their reports."""

import podbake.core._moved  # noqa: F401
from podbake.checks.report import Finding, Report, Result, Status
from podbake.checks.suite import CHECKS, check_together, chosen_checks, run_checks

__all__ = [
    "CHECKS",
    "Finding",
    "Report",
    "Result",
    "Status",
    "check_together",
    "chosen_checks",
    "run_checks",
]
