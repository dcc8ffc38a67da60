"""Profiles, locks, wheels and venvs on a host."""
