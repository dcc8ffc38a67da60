"""One module a command; each exposes a Typer `app`."""
