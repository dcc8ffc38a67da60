"""What runs in a pod. Imports no library: process 1 starts from here."""

import podbake.core._moved  # noqa: F401
