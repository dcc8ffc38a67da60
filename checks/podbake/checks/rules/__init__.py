"""The rules. Each takes a `Subject` and returns a `Verdict`."""
