"""docTR's OCR predictor."""

import codecs
from pathlib import Path
from typing import Any

from podbake.runtime.workers.protocol import Job, Json, WorkerError

_ITALIAN_LETTERS = "àèéìòù"


def parse_lines(export: Any) -> list[Json]:
    """One exported page's lines. Their geometry is relative, and only words carry text."""
    try:
        [page] = export["pages"]
        height, width = page["dimensions"]
        lines = [line for block in page["blocks"] for line in block["lines"]]
        return [parsed for line in lines if (parsed := _line(line, width, height))]
    except (KeyError, TypeError, ValueError) as error:
        raise WorkerError(
            f"docTR gave a result of an unknown shape ({error!r})", "Use python-doctr 1.x."
        ) from error


def _line(line: Json, width: int, height: int) -> Json | None:
    words = [word for word in line["words"] if word["value"].strip()]
    if not words:
        return None
    xs = [float(x) * width for x, _ in line["geometry"]]
    ys = [float(y) * height for _, y in line["geometry"]]
    return {
        "text": " ".join(word["value"] for word in words),
        "bbox": [round(edge, 1) for edge in (min(xs), min(ys), max(xs), max(ys))],
        "conf": round(sum(float(word["confidence"]) for word in words) / len(words), 4),
    }


def read_vocabulary(path: Path) -> str:
    """A recogniser's characters in order, on one line or many."""
    content = path.read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    characters = text.replace("\r", "").replace("\n", "")
    if not characters or {"\0", "\ufffd"} & set(characters):
        raise WorkerError(
            f"{path} is empty, or is not UTF-8 text",
            "Save the recogniser's characters there, in order, as UTF-8.",
            "unavailable",
        )
    return characters


class Doctr:
    def __init__(self, config: Json) -> None:
        import doctr
        import torch
        from doctr.models import detection, ocr_predictor, recognition

        torch.set_num_threads(config["threads"])
        self._folder = Path(config["models"] or config["usual_folder"])
        if config["models"] and not any((self._folder / f).exists() for f in ("det.pt", "reco.pt")):
            raise WorkerError(
                f"docTR has no weights: {self._folder} holds neither det.pt nor reco.pt",
                "Put the detector's and the recogniser's state dicts there under those names.",
                "unavailable",
            )
        detector = self._model(detection, config["det_arch"], "det")
        recogniser = self._model(recognition, config["reco_arch"], "reco", **self._vocabulary())
        predictor = ocr_predictor(det_arch=detector, reco_arch=recogniser)
        self._predictor = predictor.to("cuda" if config["gpu"] else "cpu").eval()
        self._lacks = [letter for letter in _ITALIAN_LETTERS if letter not in recogniser.vocab]
        self.info: Json = {
            "version": doctr.__version__.lstrip("v"),
            "device": "gpu" if config["gpu"] else "cpu",
            "models": [config["det_arch"], config["reco_arch"]],
        }

    def read(self, job: Job) -> Json:
        result: Json = {"lines": parse_lines(self._predictor([job.array("RGB")]).export())}
        if job.options.get("italian") and self._lacks:
            warning = f"docTR's recogniser cannot write {', '.join(self._lacks)}."
            result["meta"] = {"warnings": [f"{warning} Italian needs a multilingual one."]}
        return result

    def _vocabulary(self) -> Json:
        path = self._folder / "vocab.txt"
        mounted = path.exists() and (self._folder / "reco.pt").exists()
        return {"vocab": read_vocabulary(path)} if mounted else {}

    def _model(self, family: Any, architecture: str, part: str, **options: Any) -> Any:
        """From the folder's file if it is there, else downloaded."""
        from doctr.models import from_hub

        path, on_hub = self._folder / f"{part}.pt", "/" in architecture
        if not on_hub and architecture not in family.zoo.ARCHS:
            raise WorkerError(
                f"docTR has no architecture named {architecture!r}",
                f"Set PODBAKE_DOCTR_{part.upper()}_ARCH to one of {', '.join(family.zoo.ARCHS)}.",
                "unavailable",
            )
        if path.exists() and not on_hub:
            create = getattr(family, architecture)
            return _from_file(create(pretrained=False, pretrained_backbone=False, **options), path)
        try:
            return from_hub(architecture) if on_hub else getattr(family, architecture)(True)
        except Exception as error:
            raise WorkerError(
                f"docTR has no weights for {architecture}, and cannot download them ({error})",
                f"Put them at {path}, or set PODBAKE_DOCTR_MODELS to a folder that holds "
                "det.pt and reco.pt.",
                "unavailable",
            ) from error


def _from_file(model: Any, path: Path) -> Any:
    try:
        model.from_pretrained(str(path))
    except Exception as error:
        raise WorkerError(
            f"{path} does not hold the weights of a {type(model).__name__}: {error}"[:400],
            "Check PODBAKE_DOCTR_DET_ARCH and PODBAKE_DOCTR_RECO_ARCH; a recogniser trained on "
            "other characters needs them in vocab.txt beside it.",
            "unavailable",
        ) from error
    return model


load = Doctr
