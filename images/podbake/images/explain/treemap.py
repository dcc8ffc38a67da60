"""Squarified treemaps: rectangles whose areas are in proportion to sizes."""

from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


def treemap(sizes: Sequence[float], box: Box) -> list[Box]:
    """A box for each size. Sizes are positive, the largest first."""
    scale = box.width * box.height / (sum(sizes) or 1)
    areas = [size * scale for size in sizes]
    boxes: list[Box] = []
    while areas:
        side = max(min(box.width, box.height), 1e-9)
        count = 1
        while count < len(areas) and _worst(areas[: count + 1], side) <= _worst(
            areas[:count], side
        ):
            count += 1
        row, areas = areas[:count], areas[count:]
        depth, offset, wide = sum(row) / side, 0.0, box.width >= box.height
        for area in row:
            length = area / depth
            across = Box(box.x + offset, box.y, length, depth)
            boxes.append(Box(box.x, box.y + offset, depth, length) if wide else across)
            offset += length
        if wide:
            box = Box(box.x + depth, box.y, box.width - depth, box.height)
        else:
            box = Box(box.x, box.y + depth, box.width, box.height - depth)
    return boxes


def _worst(row: Sequence[float], side: float) -> float:
    """The aspect ratio of the least square box, were this row laid along that side."""
    depth_squared = (sum(row) / side) ** 2
    return max(row[0] / depth_squared, depth_squared / row[-1])
