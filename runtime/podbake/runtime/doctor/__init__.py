"""What would stop this host or pod from reading, found before any engine loads."""

from podbake.runtime.doctor.report import Finding, diagnose

__all__ = ["Finding", "diagnose"]
