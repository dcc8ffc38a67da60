"""Starts a worker in any venv: python -I __main__.py MODULE DESCRIPTOR."""

import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    # Make these modules importable without putting their venv's packages on the path.
    here = Path(__file__).resolve()
    for name, folder in (("podbake", here.parents[2]), ("podbake.runtime", here.parents[1])):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]

    from podbake.runtime.workers.serve import serve

    serve(sys.argv[1], int(sys.argv[2]))
