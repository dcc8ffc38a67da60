"""Records a release. Run it with that release's Python:

CHECKOUT/.venv/bin/python tests/release/record.py CHECKOUT
"""

import sys
from pathlib import Path

import surface

HERE = Path(__file__).resolve().parent


def record_surface(checkout):
    sys.meta_path.append(surface.AbsentEngines())
    for name, lines in (
        ("names.txt", surface.describe_names(checkout)),
        ("commands.txt", surface.describe_commands()),
        ("routes.txt", surface.describe_routes()),
    ):
        (HERE / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    import podbake.cli

    checkout = Path(sys.argv[1]).resolve()
    if not Path(podbake.cli.__file__).is_relative_to(checkout):
        sys.exit(f"This Python does not import podbake from {checkout}")
    record_surface(checkout)
