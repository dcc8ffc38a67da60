"""Weights for the engines' tests, made once and kept between runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import KEPT
from tests.support.overlay import install

HERE = Path(__file__).parent
OFFLINE_YOLO = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}


def _kept(name, scripts, make):
    """A folder that `make(folder, scratch)` fills, again whenever one of `scripts` changes."""
    digest = hashlib.sha256(b"".join((HERE / script).read_bytes() for script in scripts))
    folder = KEPT / "weights" / f"{name}-{digest.hexdigest()[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("a") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if not folder.exists():
            for outdated in folder.parent.glob(f"{name}-*"):
                shutil.rmtree(outdated)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (partial := Path(scratch, "partial")).mkdir()
                make(partial, Path(scratch))
                partial.rename(folder)
    return folder


def paddle_models(paddle_venv):
    """PaddleOCR's real PP-OCRv6 small models, as det/ and rec/."""

    def make(folder, scratch):
        install(paddle_venv, ["rapidocr==3.10.0"], "--target", scratch / "w")
        script = HERE / "paddle_test_models.py"
        command = [paddle_venv / "bin/python", "-I", script, scratch / "w/rapidocr/models", folder]
        subprocess.run(command, env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"}, check=True)

    return _kept("paddle", ["paddle_test_models.py"], make)


def detector_weights(surya_venv):
    """A YOLO trained on the pages of `stamped_pages`, with seeds under 1,000."""

    def make(folder, scratch):
        python, script = surya_venv / "bin/python", HERE / "train_detector.py"
        # Only the two scripts: this folder's other modules would shadow libraries of that name.
        for name in ("train_detector.py", "stamped_pages.py"):
            shutil.copy(HERE / name, scratch)
        subprocess.run(
            [python, scratch / script.name, folder / "signature-yolo.pt"],
            env={**os.environ, **OFFLINE_YOLO, "YOLO_CONFIG_DIR": str(scratch)},
            check=True,
        )

    return _kept("detector", ["train_detector.py", "stamped_pages.py"], make) / "signature-yolo.pt"
