"""Recognising a model's weights by their bytes."""

import re
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, cast

from podbake.images.contents import Entry

_ZIP, _PROTOBUF = b"PK\3\4", b"\x08"
_SIGNATURES = {
    "a PyTorch checkpoint": rb"\x80.(?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    "a GGUF model": rb"GGUF.\0\0\0",
    "a GGML model": rb"(?:lmgg|fmgg|tjgg)..\0\0",
    "a TensorFlow Lite model": rb"..\0\0TFL3",
    "an ONNX Runtime model": rb"..\0\0ORTM",
    "Paddle parameters": rb"\0{16}[\x02-\x7f]\0\0\0\x08[\x00-\x19]\x10",
    "a fastText model": rb"\xba\x16\x4f\x2f",
    "a safetensors file": rb'.{4}\0{4}\{\s*"(?=.*"data_offsets")',
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % each for each in _SIGNATURES.values()), re.DOTALL)
_PICKLED = {
    b"StructuredToParameterName@@": "Paddle parameters",
    b"_rebuild_tensor": "pickled PyTorch tensors",
}
_KERAS = (b"keras_version", b"model_weights", b"layer_names")
_WEIGHT_SUFFIXES = (
    *(".safetensors", ".pt", ".pth", ".ckpt", ".onnx", ".onnx_data", ".gguf", ".tflite", ".pb"),
    *(".pdparams", ".pdiparams", ".msgpack", ".caffemodel", ".weights", ".engine", ".joblib"),
    *("pytorch_model.bin", ".weights.h5", ".data-00000-of-00001"),
)
# Formats that hold any data, or have no signature, count only from these sizes on.
_LARGE_ARRAY, _LARGE_OPAQUE = 10_000_000, 1_000_000
_MAX_DIRECTORY, _MAX_TAR_MEMBERS = 16 << 20, 10_000


def needs_seeking(head: bytes) -> bool:
    return head.startswith((_ZIP, _PROTOBUF)) or _is_tar(head)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def weights_format(entry: Entry, head: bytes, whole: IO[bytes]) -> str | None:
    """`whole` is the file if `needs_seeking`, and otherwise at least its head."""
    if match := _SIGNATURE.match(head):
        return list(_SIGNATURES)[(match.lastindex or 1) - 1]
    if kind := _archived(entry, head, whole):
        return kind
    if head.startswith(_PROTOBUF) and _is_onnx(whole, entry.size):
        return "an ONNX model"
    if _is_traineddata(head, entry.size):
        return "Tesseract language data"
    pickled, hdf5 = head[:1] == b"\x80" and b"\2" <= head[1:2] <= b"\5", head[:4] == b"\x89HDF"
    if pickled and (kinds := [kind for mark, kind in _PICKLED.items() if mark in head]):
        return kinds[0]
    if hdf5 and any(mark in head for mark in _KERAS):
        return "a Keras model"
    arrays = hdf5 or head.startswith(b"\x93NUMPY") or (pickled and b"numpy" in head)
    if arrays and entry.size >= _LARGE_ARRAY:
        return "a large array file"
    if entry.size >= _LARGE_OPAQUE and b"\0" in head and _named_as_weights(entry.path):
        return "large binary data named as a model"
    return None


def _named_as_weights(name: str) -> bool:
    return name.lower().endswith(_WEIGHT_SUFFIXES)


class _Bounded:
    """An archive's directory, or a header, is read at once, however large it claims to be."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.seek, self.tell = stream, stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_DIRECTORY:
            raise ValueError
        return self.stream.read(size)


def _archived(entry: Entry, head: bytes, whole: IO[bytes]) -> str | None:
    try:
        if head.startswith(_ZIP):
            return _zipped(entry, whole)
        if _is_tar(head) and _tar_holds_model(whole):
            return "an archive that holds a model"
    except (zipfile.BadZipFile, tarfile.TarError, ValueError, OSError, NotImplementedError):
        if entry.size >= _LARGE_OPAQUE:  # such as a download that was cut short
            return "an archive that cannot be listed, and may hold a model"
    return None


def _zipped(entry: Entry, whole: IO[bytes]) -> str | None:
    members = zipfile.ZipFile(_Bounded(whole)).infolist()
    names = [member.filename for member in members]
    if any(name.endswith("/data.pkl") and name.count("/") == 1 for name in names):
        return "a PyTorch checkpoint"
    if "model.weights.h5" in names:
        return "a Keras model"
    if any(_named_as_weights(m.filename) and m.file_size >= _LARGE_OPAQUE for m in members):
        return "an archive that holds a model"
    if entry.size >= _LARGE_ARRAY and all(name.endswith(".npy") for name in names):
        return "a large array file"
    return None


def _tar_holds_model(whole: IO[bytes]) -> bool:
    """Paddle's models are downloaded as plain tar files."""
    with tarfile.TarFile(fileobj=cast(IO[bytes], _Bounded(whole))) as archive:
        for number, member in enumerate(archive):
            if number == _MAX_TAR_MEMBERS:
                raise ValueError
            if _named_as_weights(member.name) and member.size >= _LARGE_OPAQUE:
                return True
    return False


def _is_traineddata(head: bytes, size: int) -> bool:
    """A count, then that many offsets: -1 for a missing part, the first one just past them."""
    count = int.from_bytes(head[:4], "little")
    if not 16 <= count <= 32 or len(head) < 4 + 8 * count:
        return False
    offsets = [each for each in struct.unpack_from(f"<{count}q", head, 4) if each != -1]
    return offsets[:1] == [4 + 8 * count] and offsets == sorted(offsets) and offsets[-1] <= size


def _is_onnx(stream: IO[bytes], size: int) -> bool:
    """A protobuf message that fills the file, with a graph (7) and an operator set (8)."""
    try:
        return {7, 8} <= set(_message_fields(stream, size))
    except ValueError:
        return False


def _message_fields(stream: IO[bytes], size: int) -> Iterator[int]:
    def varint() -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = stream.read(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError

    for _ in range(10_000):
        if stream.tell() == size:
            return
        (number, wire_type), value = divmod(varint(), 8), varint()
        if wire_type == 2 and stream.tell() + value <= size:
            stream.seek(value, 1)
            yield number
        elif wire_type != 0:
            break
    raise ValueError
