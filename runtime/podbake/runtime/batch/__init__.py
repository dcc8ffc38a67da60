"""Reading a corpus: `run.run_batch` does it, and `status.read_status` reports on it."""
