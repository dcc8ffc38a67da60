"""OCR engines, and the pools of workers that they run in."""
