"""Save untrained docTR weights, and what docTR itself reads with them.

Run in the doctr venv: doctr_reference.py IMAGE FOLDER VOCABULARY
"""

import json
import sys
from pathlib import Path

import numpy
import torch
from doctr import models
from PIL import Image


@torch.no_grad()
def main(image, folder, vocabulary):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pixels = numpy.array(Image.open(image).convert("RGB"))
    untrained = {"pretrained": False, "pretrained_backbone": False}
    detector = models.db_mobilenet_v3_large(**untrained)
    recogniser = models.crnn_mobilenet_v3_small(vocab=vocabulary, **untrained)
    predictor = models.ocr_predictor(detector, recogniser)

    # Untrained, both give one answer to any page. Normalised on this one, they follow its pixels.
    def use_batch(layer, inputs):
        layer.running_mean = inputs[0].mean((0, 2, 3))
        layer.running_var = inputs[0].var((0, 2, 3), unbiased=False)

    # Only the highest scores are to count as text, or there are thousands of words to read.
    def keep_few(layer, inputs, scores):
        layer.bias -= scores.quantile(0.999) + 0.8
        return scores - scores.quantile(0.999) - 0.8

    layers = [*detector.modules(), *recogniser.modules()]
    normalisers = [layer for layer in layers if isinstance(layer, torch.nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(use_batch) for layer in normalisers]
    hooks.append(detector.prob_head[-1].register_forward_hook(keep_few))
    for upsampler in (detector.prob_head[3], detector.prob_head[-1]):
        upsampler.weight.copy_(upsampler.weight.mean((2, 3), keepdim=True))  # no chequerboard
    predictor([pixels])
    for hook in hooks:
        hook.remove()

    torch.save(detector.state_dict(), folder / "det.pt")
    torch.save(recogniser.state_dict(), folder / "reco.pt")
    [page] = predictor([pixels]).pages
    lines = [
        {"text": line.render(), "box": [float(edge) for corner in line.geometry for edge in corner]}
        for block in page.blocks
        for line in block.lines
    ]
    (folder / "reference.json").write_text(json.dumps(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
