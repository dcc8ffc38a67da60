"""What would stop this host or pod from reading, found before any engine loads."""

from podbake.runtime.doctor.findings import Finding
from podbake.runtime.doctor.report import diagnose

__all__ = ["Finding", "diagnose"]
