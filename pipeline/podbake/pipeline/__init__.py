"""The Python API: lock, build, check and run a profile. docs/python.md describes it."""

from podbake.images.launch import Outcome
from podbake.pipeline._build import Build, build
from podbake.pipeline._check import Checked, check
from podbake.pipeline._lock import Locked, lock
from podbake.pipeline._run import run

__all__ = ["Build", "Checked", "Locked", "Outcome", "build", "check", "lock", "run"]
