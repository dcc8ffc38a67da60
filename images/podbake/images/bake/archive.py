"""Reading a wheel's members, refusing whatever could reach outside a venv."""

import os
import posixpath
import stat
import struct
import zipfile
from collections.abc import Iterator
from types import TracebackType
from typing import Self, cast
from zipfile import ZipInfo

from isal import isal_zlib

from podbake.resolver.wheels import Wheel

MAX_UNPACKED_BYTES = 32 << 30
MAX_MEMBERS = 200_000
MAX_READ_BYTES = 16 << 20  # of a member that is read whole: metadata, a source file
_CHUNK = 1 << 20
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)  # its stub calls it an instance
_DAMAGE = (zipfile.BadZipFile, EOFError, NotImplementedError, _ISAL_ERROR)


def unsafe_path(name: str) -> str | None:
    """Why a relative path may not be written, if it may not."""
    parts = name.split("/")
    if name.startswith("/") or ".." in parts or "\0" in name or "..\\" in name:
        return "leads outside its root"
    if any(part.startswith(".wh.") for part in parts):
        return "would be read as a whiteout"
    if len(name) > 800 and len(name.encode(errors="replace")) > 3000:
        return "is longer than 3000 bytes"
    if len(name) > 60 and any(len(part.encode(errors="replace")) > 255 for part in parts):
        return "has a name longer than 255 bytes"
    return None


class WheelArchive:
    def __init__(self, wheel: Wheel) -> None:
        self.wheel = wheel
        self._zip = wheel.open()
        self._descriptor = os.open(wheel.path, os.O_RDONLY)
        try:
            self.members = self._checked_members()
            self.dist_info = self._find_dist_info()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._zip.close()
        os.close(self._descriptor)

    def _checked_members(self) -> dict[str, ZipInfo]:
        listed = self._zip.infolist()
        if len(listed) > MAX_MEMBERS:
            raise self.wheel.refuse(f"it holds more than the limit of {MAX_MEMBERS} files")
        if sum(member.file_size for member in listed) > MAX_UNPACKED_BYTES:
            raise self.wheel.refuse(f"it unpacks past the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        members = {}
        for member in listed:
            if reason := unsafe_path(member.orig_filename):
                raise self.wheel.refuse(f"the path {member.orig_filename!r} {reason}")
            if member.flag_bits & 1:
                raise self.wheel.refuse(f"{member.filename} is encrypted")
            name = posixpath.normpath(member.filename)
            # Installers write a link as a plain file that holds its target, and so does podbake.
            if stat.S_ISLNK(member.external_attr >> 16):
                target = self.read(member).decode(errors="replace")
                if unsafe_path(posixpath.normpath(posixpath.join(posixpath.dirname(name), target))):
                    raise self.wheel.refuse(f"the link {name!r} leads outside its root")
            if not member.is_dir() and name != ".":
                members[name] = member
        return dict(sorted(members.items()))

    def _find_dist_info(self) -> str:
        found = [
            folder
            for folder, _, rest in (name.partition("/") for name in self.members)
            if rest == "METADATA" and folder.endswith(".dist-info")
        ]
        if len(found) != 1:
            raise self.wheel.refuse(
                f"it has {len(found)} .dist-info folders with METADATA, not one"
            )
        return found[0]

    def _raw(self, member: ZipInfo) -> Iterator[bytes]:
        header = os.pread(self._descriptor, 30, member.header_offset)
        if len(header) < 30 or header[:4] != b"PK\x03\x04":
            raise zipfile.BadZipFile("no header")
        start = member.header_offset + 30 + sum(struct.unpack("<HH", header[26:]))
        end = start + member.compress_size
        for offset in range(start, end, _CHUNK):
            yield os.pread(self._descriptor, min(_CHUNK, end - offset), offset)

    def _inflate(self, member: ZipInfo) -> Iterator[tuple[bytes, bytes]]:
        inflater = isal_zlib.decompressobj(-15)
        for deflated in self._raw(member):
            if inflater.eof:
                raise zipfile.BadZipFile("data after its end")
            inflated = inflater.decompress(deflated, 4 * _CHUNK)
            yield deflated, inflated
            while not inflater.eof and (inflater.unconsumed_tail or len(inflated) == 4 * _CHUNK):
                inflated = inflater.decompress(inflater.unconsumed_tail, 4 * _CHUNK)
                yield b"", inflated
        if member.compress_size and (not inflater.eof or inflater.unused_data):
            raise zipfile.BadZipFile("its stream and its stated size differ")

    def _pieces(self, member: ZipInfo) -> Iterator[tuple[bytes, bytes]]:
        if member.compress_type == zipfile.ZIP_DEFLATED:
            yield from self._inflate(member)
        elif member.compress_type == zipfile.ZIP_STORED:
            yield from ((b"", chunk) for chunk in self._raw(member))
        else:
            raise NotImplementedError("wheels are stored or deflated")

    def pieces(self, member: ZipInfo) -> Iterator[tuple[bytes, bytes]]:
        """(deflated, inflated) pieces, held to the size and CRC that the archive states."""
        size = crc = 0
        try:
            for deflated, inflated in self._pieces(member):
                size, crc = size + len(inflated), isal_zlib.crc32(inflated, crc)
                if size > member.file_size:
                    raise zipfile.BadZipFile(f"larger than its stated {member.file_size} bytes")
                yield deflated, inflated
            if (size, crc) != (member.file_size, member.CRC):
                raise zipfile.BadZipFile("wrong size or CRC")
        except _DAMAGE as error:
            raise self.wheel.refuse(f"{member.filename} is damaged: {error}") from error

    def read(self, member: ZipInfo) -> bytes:
        if member.file_size > MAX_READ_BYTES:
            raise self.wheel.refuse(
                f"{member.filename} is past the limit of {MAX_READ_BYTES} bytes"
            )
        return b"".join(inflated for _, inflated in self.pieces(member))

    def metadata_file(self, name: str) -> str:
        member = self.members.get(f"{self.dist_info}/{name}")
        return self.read(member).decode(errors="replace") if member else ""
