"""Tesseract through its C API, so that the language data is loaded once and not for each page."""

import ctypes
import os
from ctypes import c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from podbake.runtime.workers.protocol import Job, Json, WorkerError

_PREFERRED = ("ita", "eng")
_NOT_LANGUAGES = ("osd", "equ")
_KEPT_LOADED = 3  # sets of languages; each takes tens of MB
_SINGLE_BLOCK = 6
_WORD_LEVEL = "5"
_BLOCK_LEVEL = 0
# Tesseract's PolyBlockType; the rest are rules and noise.
_BLOCK_LABELS = {1: "Text", 2: "Heading", 3: "Text", 4: "Equation", 5: "Equation", 6: "Table"}
_BLOCK_LABELS |= {7: "Text", 8: "Caption", 9: "Image", 10: "Image", 11: "Image"}
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "TessVersion": (c_char_p,),
    "TessBaseAPICreate": (c_void_p,),
    "TessBaseAPIDelete": (None, c_void_p),
    "TessBaseAPISetVariable": (c_int, c_void_p, c_char_p, c_char_p),
    "TessBaseAPIInit3": (c_int, c_void_p, c_char_p, c_char_p),
    "TessBaseAPIGetDatapath": (c_char_p, c_void_p),
    "TessBaseAPIGetLoadedLanguagesAsVector": (ctypes.POINTER(c_char_p), c_void_p),
    "TessBaseAPISetPageSegMode": (None, c_void_p, c_int),
    "TessBaseAPISetImage": (None, c_void_p, c_char_p, c_int, c_int, c_int, c_int),
    "TessBaseAPIRecognize": (c_int, c_void_p, c_void_p),
    "TessBaseAPIGetTsvText": (c_void_p, c_void_p, c_int),
    "TessBaseAPIGetIterator": (c_void_p, c_void_p),
    "TessResultIteratorGetPageIterator": (c_void_p, c_void_p),
    "TessResultIteratorDelete": (None, c_void_p),
    "TessPageIteratorBlockType": (c_int, c_void_p),
    "TessPageIteratorBoundingBox": (c_int, c_void_p, c_int, *[ctypes.POINTER(c_int)] * 4),
    "TessPageIteratorNext": (c_int, c_void_p, c_int),
    "TessBaseAPIClear": (None, c_void_p),
    "TessDeleteText": (None, c_void_p),
    "TessDeleteTextArray": (None, ctypes.POINTER(c_char_p)),
}


def _open_library() -> ctypes.CDLL:
    for name in ("libtesseract.so.5", "libtesseract.so.4", "libtesseract.so"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        for function, (returns, *takes) in _SIGNATURES.items():
            library_function = getattr(library, function)
            library_function.restype, library_function.argtypes = returns, takes
        return library
    raise WorkerError(
        "Tesseract's library is not installed here",
        "Install Debian's tesseract-ocr and tesseract-ocr-ita, or choose another engine.",
        "unavailable",
    )


def parse_lines(tsv: str) -> list[Json]:
    """Tesseract's table of words, as lines in reading order."""
    lines: dict[tuple[str, ...], list[list[str]]] = {}
    for row in tsv.split("\n"):
        fields = row.split("\t", 11)
        if fields[0] == _WORD_LEVEL and fields[11].strip():
            lines.setdefault(tuple(fields[2:5]), []).append(fields)
    return [_line(words) for words in lines.values()]


def _line(words: list[list[str]]) -> Json:
    boxes = [[int(number) for number in word[6:10]] for word in words]
    return {
        "text": " ".join(word[11].strip() for word in words),
        "bbox": [
            min(left for left, _, _, _ in boxes),
            min(top for _, top, _, _ in boxes),
            max(left + width for left, _, width, _ in boxes),
            max(top + height for _, top, _, height in boxes),
        ],
        "conf": round(sum(max(float(word[10]), 0) for word in words) / len(words) / 100, 4),
    }


class Tesseract:
    def __init__(self, config: Json) -> None:
        self._library = _open_library()
        self._psm: int = config["psm"]
        self._silence()
        self._folder = Path(config["tessdata"] or self._system_folder())
        self._handles: dict[str, int] = {}
        installed = self._installed()
        default = [name for name in _PREFERRED if name in installed] or list(installed)[:1]
        self._default: list[str] = config["languages"] or default or ["eng"]
        self.info: Json = {
            "version": self._library.TessVersion().decode(),
            "device": "cpu",
            "languages": list(installed),
        }

    def read(self, job: Job) -> Json:
        languages = job.options.get("languages") or self._default
        psm = _SINGLE_BLOCK if job.options.get("plain") else self._psm
        result = self._recognise(self._handle(languages), job, psm)
        return {**result, "meta": {"lang": "+".join(languages)}}

    def _recognise(self, handle: int, job: Job, psm: int) -> Json:
        library, depth = self._library, len(job.mode)
        library.TessBaseAPISetPageSegMode(handle, psm)
        library.TessBaseAPISetImage(
            handle, job.pixels, job.width, job.height, depth, job.width * depth
        )
        try:
            failed = library.TessBaseAPIRecognize(handle, None)
            table = None if failed else library.TessBaseAPIGetTsvText(handle, 0)
            if not table:
                raise WorkerError(
                    f"Tesseract could not read this page of {job.width} x {job.height} pixels",
                    "No side may be over 32,767 pixels.",
                )
            tsv = ctypes.string_at(table).decode(errors="replace")
            library.TessDeleteText(table)
            return {"lines": parse_lines(tsv), "regions": self._regions(handle)}
        finally:
            library.TessBaseAPIClear(handle)

    def _regions(self, handle: int) -> list[Json]:
        library = self._library
        if not (results := library.TessBaseAPIGetIterator(handle)):
            return []
        blocks = library.TessResultIteratorGetPageIterator(results)
        regions, box = [], [c_int() for _ in range(4)]
        while library.TessPageIteratorBoundingBox(blocks, _BLOCK_LEVEL, *box):
            if label := _BLOCK_LABELS.get(library.TessPageIteratorBlockType(blocks)):
                regions.append({"label": label, "bbox": [edge.value for edge in box]})
            if not library.TessPageIteratorNext(blocks, _BLOCK_LEVEL):
                break
        library.TessResultIteratorDelete(results)
        return regions

    def _silence(self) -> None:
        """Its remarks would pass for the cause in the last output of a worker that died."""
        handle = self._library.TessBaseAPICreate()
        self._library.TessBaseAPISetVariable(handle, b"debug_file", os.fsencode(os.devnull))
        self._library.TessBaseAPIDelete(handle)

    def _system_folder(self) -> str:
        """Only the library knows where it looks, and it says so even after a failed start."""
        handle = self._library.TessBaseAPICreate()
        self._library.TessBaseAPIInit3(handle, None, b"none")
        folder = os.fsdecode(self._library.TessBaseAPIGetDatapath(handle))
        self._library.TessBaseAPIDelete(handle)
        return folder

    def _installed(self) -> dict[str, str]:
        """Each language's name in lower case, and as its file spells it."""
        names = sorted(path.stem for path in self._folder.glob("*.traineddata"))
        return {name.lower(): name for name in names if name not in _NOT_LANGUAGES}

    def _handle(self, languages: list[str]) -> int:
        key = "+".join(languages)
        # Put back last, so that the first is always the least recently used.
        self._handles[key] = self._handles.pop(key, 0) or self._start(languages)
        if len(self._handles) > _KEPT_LOADED:
            self._library.TessBaseAPIDelete(self._handles.pop(next(iter(self._handles))))
        return self._handles[key]

    def _start(self, languages: list[str]) -> int:
        installed = self._installed()
        if missing := [name for name in languages if name not in installed]:
            package = f"tesseract-ocr-{missing[0].replace('_', '-')}"
            raise WorkerError(
                f'Tesseract has no data for "{missing[0]}" '
                f"(installed: {', '.join(installed) or 'none'})",
                f"Install Debian's {package}, or put {missing[0]}.traineddata in {self._folder}.",
                "request",
            )
        wanted = [installed[name] for name in languages]
        handle: int = self._library.TessBaseAPICreate()
        failed = self._library.TessBaseAPIInit3(
            handle, os.fsencode(self._folder), os.fsencode("+".join(wanted))
        )
        # It reports success if any one of the languages loads.
        if damaged := wanted if failed else sorted(set(wanted) - self._loaded(handle)):
            self._library.TessBaseAPIDelete(handle)
            raise WorkerError(
                f"Tesseract cannot load {self._folder / damaged[0]}.traineddata",
                "Install that file again.",
                "unavailable",
            )
        return handle

    def _loaded(self, handle: int) -> set[str]:
        vector = self._library.TessBaseAPIGetLoadedLanguagesAsVector(handle)
        names: list[str] = []
        while name := vector[len(names)]:
            names.append(os.fsdecode(name))
        self._library.TessDeleteTextArray(vector)
        return set(names)


load = Tesseract
