"""Stamps and signatures, from a page's layout, a YOLO detector, or both."""

from podbake.runtime.detection.detector import Detection

__all__ = ["Detection"]
