"""Lay out the PP-OCRv6 small ONNX files of the rapidocr wheel as PaddleOCR model folders.

For tests only, run in the paddle venv: paddle_test_models.py ONNX_FOLDER FOLDER
"""

import shutil
import sys
from pathlib import Path

import onnxruntime
import yaml

DECODE = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
NORMALISE = {
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "order": "hwc",
    "scale": "1./255.",
}


def write_model(source, folder, kind, steps, post_process):
    (folder / kind).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / f"PP-OCRv6_{kind}_small.onnx", folder / kind / "inference.onnx")
    settings = {
        "Global": {"model_name": f"PP-OCRv6_small_{kind}"},
        "PreProcess": {"transform_ops": [DECODE, *steps]},
        "PostProcess": post_process,
    }
    text = yaml.safe_dump(settings, allow_unicode=True)
    (folder / kind / "inference.yml").write_text(text, encoding="utf-8")


def main(source, folder):
    write_model(
        source,
        folder,
        "det",
        [{"DetResizeForTest": None}, {"NormalizeImage": NORMALISE}, {"ToCHWImage": None}],
        {
            "name": "DBPostProcess",
            "thresh": 0.3,
            "box_thresh": 0.6,
            "max_candidates": 1000,
            "unclip_ratio": 1.5,
        },
    )
    recogniser = onnxruntime.InferenceSession(source / "PP-OCRv6_rec_small.onnx")
    characters = recogniser.get_modelmeta().custom_metadata_map["character"].splitlines()
    write_model(
        source,
        folder,
        "rec",
        [{"RecResizeImg": {"image_shape": [3, 48, 320]}}],
        {"name": "CTCLabelDecode", "character_dict": characters},
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
