"""Train a very small YOLO on generated pages. Run in the surya venv: train_detector.py WEIGHTS

Ultralytics' own model, loss and checkpoint format, without its trainer, which takes ten times as
long and needs polars.
"""

import random
import sys

import numpy
import torch
from stamped_pages import CLASSES, stamped, text_page
from ultralytics.cfg import get_cfg
from ultralytics.data.augment import LetterBox
from ultralytics.nn.tasks import DetectionModel

SIDE, PAGES, STEPS, BATCH = 160, 192, 300, 12
LAYERS = [[-1, 1, "Conv", [channels, 3, 2]] for channels in (8, 16, 24, 32)]
NETWORK = {
    "nc": len(CLASSES),
    "backbone": [*LAYERS, [-1, 1, "Conv", [32, 3, 1]]],
    "head": [[[-1], 1, "Detect", ["nc"]]],
}


def example(seed, backgrounds):
    """A page as prediction will see it, and a row for each mark: class, centre and size."""
    kinds = [CLASSES, CLASSES, CLASSES[:1], CLASSES[1:], ()][seed % 5]
    page, boxes = stamped(backgrounds[seed % len(backgrounds)], seed, kinds)
    pixels = LetterBox(SIDE, auto=True)(image=numpy.asarray(page))
    height, width = pixels.shape[:2]
    scale = SIDE / page.height
    margin = (width - page.width * scale) / 2
    rows = [
        (
            CLASSES.index(kind),
            ((left + right) / 2 * scale + margin) / width,
            (top + bottom) / 2 * scale / height,
            (right - left) * scale / width,
            (bottom - top) * scale / height,
        )
        for kind, (left, top, right, bottom) in boxes.items()
    ]
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255, rows


def main(weights):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    chance = random.Random(0)
    backgrounds = [text_page(seed) for seed in range(23)]
    examples = [example(seed, backgrounds) for seed in range(PAGES)]
    model = DetectionModel(NETWORK, verbose=False).train()
    model.args, model.names = get_cfg(), dict(enumerate(CLASSES))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for _ in range(STEPS):
        images, marks = zip(*chance.sample(examples, BATCH), strict=True)
        table = torch.tensor([(n, *row) for n, rows in enumerate(marks) for row in rows])
        batch = {"batch_idx": table[:, 0], "cls": table[:, 1:2], "bboxes": table[:, 2:]}
        loss, _ = model.loss({"img": torch.stack(images), **batch})
        optimiser.zero_grad()
        loss.sum().backward()
        optimiser.step()
        schedule.step()
    del model.criterion, model.args
    torch.save({"model": model.eval(), "train_args": {"task": "detect", "imgsz": SIDE}}, weights)


if __name__ == "__main__":
    main(sys.argv[1])
