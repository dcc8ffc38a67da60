"""A YOLO model of stamps and signatures, through ultralytics."""

import gc
import os
from pathlib import Path
from typing import Any

from podbake.runtime.workers.protocol import Job, Json, WorkerError


def _import_ultralytics(state: Path) -> Any:
    """It reads these at import; without them it looks up hosts, reports use and runs pip."""
    state.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(state)
    )
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for weights exported to ONNX
    os.environ.setdefault("ULTRALYTICS_SAFE_LOAD", "1")
    # It sets variables such as OMP_NUM_THREADS, which the server's later workers would inherit.
    before = dict(os.environ)
    import ultralytics

    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    return ultralytics


class Detector:
    def __init__(self, config: Json) -> None:
        ultralytics = _import_ultralytics(Path(config["state"]))
        import torch

        self._gpu: bool = config["gpu"]
        try:
            self._model = ultralytics.YOLO(str(config["weights"]))
        except Exception as error:
            raise WorkerError(
                f"{config['weights']} is not a YOLO model that can be loaded: {error}"[:600],
                "Replace it with the weights of an ultralytics detection model.",
                "unavailable",
            ) from error
        # By name, ultralytics would rewrite CUDA_VISIBLE_DEVICES.
        self._device = torch.device("cuda:0" if self._gpu else "cpu")
        self.info: Json = {
            "version": ultralytics.__version__,
            "device": "gpu" if self._gpu else "cpu",
            "classes": list(self._model.names.values()),
        }

    def read(self, job: Job) -> Json:
        [result] = self._model.predict(
            job.array("BGR"), conf=job.options["conf"], device=self._device, verbose=False
        )
        if result.boxes is None:
            raise WorkerError(
                f"it is a model for the task {self._model.task!r}, which gives no boxes",
                "Use a detection model.",
            )
        boxes = result.boxes
        found = zip(boxes.xyxy.tolist(), boxes.conf.tolist(), boxes.cls.tolist(), strict=True)
        return {
            "regions": [
                {
                    "label": result.names[int(kind)],
                    "bbox": [round(edge, 1) for edge in box],
                    "conf": round(conf, 4),
                }
                for box, conf, kind in found
            ]
        }

    def unload(self) -> None:
        import torch

        del self._model
        gc.collect()
        if self._gpu:
            torch.cuda.empty_cache()


load = Detector
