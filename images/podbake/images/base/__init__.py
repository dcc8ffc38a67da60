"""What lies under the venvs: Debian from mmdebstrap, or an image from a registry."""

from podbake.images.base.interpreter import Interpreter
from podbake.images.base.prepare import BaseImage, base_image

__all__ = ["BaseImage", "Interpreter", "base_image"]
