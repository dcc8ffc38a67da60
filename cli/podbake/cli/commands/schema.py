"""podbake schema"""

from podbake.cli.console import new_app, print_json
from podbake.resolver.profile_file import profile_schema

app = new_app()


@app.command()
def schema() -> None:
    """Print the JSON Schema of profile.toml, for an editor's completion."""
    print_json(profile_schema())
