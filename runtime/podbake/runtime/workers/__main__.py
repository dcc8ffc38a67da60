"""Starts a worker in any venv: python -I __main__.py MODULE DESCRIPTOR."""

import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    # Make these modules importable without putting podbake's own packages on the path.
    # Installed, core lies beside the runtime; in a checkout, each part has its own folder.
    parts = Path(__file__).resolve().parents[2]
    sys.modules["podbake"] = ModuleType("podbake")
    sys.modules["podbake"].__path__ = [str(parts), str(parts.parent.parent / "core" / "podbake")]

    from podbake.runtime.workers.serve import serve

    serve(sys.argv[1], int(sys.argv[2]))
