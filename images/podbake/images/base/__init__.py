"""What lies under the venvs: Debian or a pulled image, with locked packages and Pythons."""

from podbake.images.base.interpreter import Interpreter
from podbake.images.base.locking import locked_packages
from podbake.images.base.prepare import BaseImage, base_image

__all__ = ["BaseImage", "Interpreter", "base_image", "locked_packages"]
