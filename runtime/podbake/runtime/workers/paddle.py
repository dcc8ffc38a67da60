"""PaddleOCR. Its 3.x and 2.x differ in arguments, calls and results."""

import tempfile
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from podbake.runtime.workers.protocol import Job, Json, WorkerError

Predict = Callable[[Any], list[Json]]
_PARTS = {"det": "text_detection", "rec": "text_recognition"}


def parse_v3(results: Any) -> list[Json]:
    try:
        [page] = results
        # Not dt_polys: it also lists detections that gave no text.
        return _lines(zip(page["rec_polys"], page["rec_texts"], page["rec_scores"], strict=True))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise _unknown_shape(error) from error


def parse_v2(results: Any) -> list[Json]:
    try:
        [page] = results
        found = [] if page is None else page
        return _lines((corners, text, score) for corners, (text, score) in found)
    except (TypeError, ValueError, AttributeError) as error:
        raise _unknown_shape(error) from error


def _unknown_shape(error: Exception) -> WorkerError:
    return WorkerError(
        f"PaddleOCR gave a result of an unknown shape ({error!r})", "Use paddleocr 3.7 or 2.10."
    )


def _lines(found: Iterable[tuple[Any, str, Any]]) -> list[Json]:
    lines = []
    for corners, text, score in found:
        xs, ys = [float(x) for x, _ in corners], [float(y) for _, y in corners]
        if text.strip():
            box = [min(xs), min(ys), max(xs), max(ys)]
            lines.append({"text": text.strip(), "bbox": box, "conf": round(float(score), 4)})
    return lines


def _description(folder: Path) -> Json:
    import yaml  # type: ignore[import-untyped, unused-ignore]

    path = folder / "inference.yml"
    return (yaml.safe_load(path.read_bytes()) or {}) if path.exists() else {}


def _is_onnx(models: Path) -> bool:
    """Raises if a model is missing, since PaddleOCR 2 would download another in its place."""
    for name in ("inference.pdiparams", "inference.onnx"):
        if all((models / part / name).is_file() for part in _PARTS):
            return name.endswith(".onnx")
    raise WorkerError(
        f"PaddleOCR has no weights: {models} does not hold a pair of models",
        f"Unpack a detection model into {models / 'det'} and a recognition model into "
        f"{models / 'rec'}, both with inference.pdiparams or both with inference.onnx.",
        "unavailable",
    )


def _start_v3(config: Json, lang: str) -> Predict:
    options: Json = {"lang": lang}
    if config["models"]:
        models, options = Path(config["models"]), {}
        if _is_onnx(models):
            threads = {"intra_op_num_threads": config["threads"]}
            options = {"engine": "onnxruntime", "engine_config": threads}
        for part, prefix in _PARTS.items():
            if not (name := _description(models / part).get("Global", {}).get("model_name")):
                raise WorkerError(
                    f"{models / part / 'inference.yml'} is missing, or does not name its model",
                    "Use a model that was exported for PaddleOCR 3.",
                    "unavailable",
                )
            options |= {f"{prefix}_model_name": name, f"{prefix}_model_dir": str(models / part)}
    from paddleocr import PaddleOCR

    # These steps would load three more models, and move the boxes out of the page's frame.
    pipeline = PaddleOCR(
        device="gpu" if config["gpu"] else "cpu",
        cpu_threads=config["threads"],
        use_doc_orientation_classify=False,
        use_doc_unwarping=False,
        use_textline_orientation=False,
        **options,
    )
    return lambda pixels: parse_v3(pipeline.predict(pixels))


def _start_v2(config: Json, lang: str) -> Predict:
    from paddleocr import PaddleOCR

    with tempfile.TemporaryDirectory() as scratch:
        pipeline = PaddleOCR(
            lang=lang,
            use_gpu=config["gpu"],
            cpu_threads=config["threads"],
            use_angle_cls=False,
            show_log=False,
            **(_mounted_v2(Path(config["models"]), Path(scratch)) if config["models"] else {}),
        )
    return lambda pixels: parse_v2(pipeline.ocr(pixels, cls=False))


def _mounted_v2(models: Path, scratch: Path) -> Json:
    onnx = _is_onnx(models)
    det, rec = (str(models / part / ("inference.onnx" if onnx else "")) for part in _PARTS)
    # It downloads an angle classifier, used or not, unless some model lies in that folder.
    options = {"use_onnx": onnx, "det_model_dir": det, "rec_model_dir": rec, "cls_model_dir": rec}
    if characters := _description(models / "rec").get("PostProcess", {}).get("character_dict"):
        (scratch / "dict.txt").write_text("\n".join(characters) + "\n", encoding="utf-8")
        options["rec_char_dict_path"] = str(scratch / "dict.txt")
    return options


class Paddle:
    def __init__(self, config: Json) -> None:
        installed = version("paddleocr")
        self._config = config
        self._start = _start_v2 if installed.startswith("2.") else _start_v3
        self._default = self._load(config["lang"])
        self._other: tuple[str, Predict] | None = None
        self.info: Json = {
            "version": installed,
            "device": "gpu" if config["gpu"] else "cpu",
            "models": config["models"] or "downloaded",
        }

    def read(self, job: Job) -> Json:
        if self._config["models"]:  # they read whatever they were trained on
            return {"lines": self._default(job.array("BGR"))}
        lang = job.options.get("lang") or self._config["lang"]
        return {"lines": self._pipeline(lang)(job.array("BGR")), "meta": {"lang": lang}}

    def _pipeline(self, lang: str) -> Predict:
        if lang == self._config["lang"]:
            return self._default
        if not self._other or self._other[0] != lang:
            self._other = None  # free it before loading the next
            self._other = lang, self._load(lang)
        return self._other[1]

    def _load(self, lang: str) -> Predict:
        try:
            return self._start(self._config, lang)
        except (WorkerError, ImportError):
            raise
        # PaddleOCR 2 calls sys.exit() when a download fails.
        except (Exception, SystemExit) as error:
            raise self._explain(error, lang) from error

    def _explain(self, error: BaseException, lang: str) -> WorkerError:
        cause = f"{type(error).__name__}: {error}"[:400]
        if "No models are available for lang" in cause or "param lang must in" in cause:
            return WorkerError(
                f'PaddleOCR has no model for the language "{lang}"',
                'Give a code such as "it" or "en".',
                "request",
            )
        if models := self._config["models"]:
            message = f"PaddleOCR cannot load the models in {models} ({cause})"
            return WorkerError(
                message, "Unpack them again, or run `podbake doctor`.", "unavailable"
            )
        folder = self._config["usual_folder"]
        return WorkerError(
            f'PaddleOCR could not download and load its weights for "{lang}" ({cause})',
            f"Put a detection model in {folder}/det and a recognition model in {folder}/rec, "
            "or set PODBAKE_PADDLE_MODELS to a folder that holds both.",
            "unavailable",
        )


load = Paddle
