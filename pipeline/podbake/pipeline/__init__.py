"""The Python API: lock, build, check and run a profile."""
