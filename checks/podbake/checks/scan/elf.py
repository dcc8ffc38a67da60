"""What a program or a shared library asks of the dynamic loader."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO, NamedTuple

from podbake.core.platform import AMD64, ARCHITECTURES

ELF_MAGIC = b"\x7fELF"
_MAX_TAGS = 4096
_MAX_VERSIONS = 1 << 15  # what their index can count
_LITTLE_ENDIAN, _WEAK = 1, 2
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
# The fields that are read of elf.h's structures. pyelftools, which the tests hold this to, spends
# a millisecond on setting itself up for each file.
_HEADER = struct.Struct("<32xQ14xHH6x")  # e_phoff, e_phentsize, e_phnum
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # p_type, p_offset, p_vaddr, p_filesz
_TAG = struct.Struct("<qQ")  # d_tag, d_val
_VERDEF = struct.Struct("<12xII")  # vd_aux, vd_next
_VERDAUX = struct.Struct("<I4x")  # vda_name
_VERNEED = struct.Struct("<4xIII")  # vn_file, vn_aux, vn_next
_VERNAUX = struct.Struct("<4xH2xII")  # vna_flags, vna_name, vna_next


class Elf(NamedTuple):
    needed: Sequence[str] = ()
    search: Sequence[str] = ()  # RUNPATH, else RPATH
    inherited: bool = False  # an RPATH also serves the libraries that this file loads
    soname: str = ""
    interpreter: str = ""
    damaged: bool = False
    machine: int = AMD64.elf_machine
    versions: Sequence[str] = ()  # the symbol versions that it defines, such as GLIBC_2.36
    needed_versions: Sequence[Sequence[str]] = ()  # pairs of a library and a version


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int  # in the file


def read_elf(stream: IO[bytes]) -> Elf | None:
    """None for what no image's loader opens: objects, and other processors' code."""
    head = stream.read(20)
    machine = int.from_bytes(head[18:], "little")
    known = any(machine == each.elf_machine for each in ARCHITECTURES.values())
    if not (known and head[16:18] in (b"\2\0", b"\3\0") and head[4] == 2):
        return None
    if head[5] == _LITTLE_ENDIAN:
        with suppress(struct.error, ValueError, OverflowError, OSError):
            return _read(stream)._replace(machine=machine)
    return Elf(damaged=True, machine=machine)


def _read(stream: IO[bytes]) -> Elf:
    """Goes by program headers alone, as the loader does: sections may be stripped or stale."""

    def parsed(layout: struct.Struct, offset: int) -> tuple[int, ...]:
        stream.seek(offset)
        return layout.unpack(stream.read(layout.size))

    def string(offset: int) -> str:
        stream.seek(offset)
        return stream.read(1 << 14).partition(b"\0")[0].decode(errors="surrogateescape")

    first, step, count = parsed(_HEADER, 0)
    segments = [_Segment(*parsed(_SEGMENT, first + number * step)) for number in range(count)]
    by_kind = {segment.kind: segment for segment in segments if segment.size}
    if not (dynamic := by_kind.get(_PT_DYNAMIC)):
        return Elf()
    tags: dict[int, list[int]] = {}
    for offset in islice(range(dynamic.offset, dynamic.offset + dynamic.size, 16), _MAX_TAGS):
        tag, value = parsed(_TAG, offset)
        if not tag:
            break
        tags.setdefault(tag, []).append(value)

    def offsets_of(tag: int) -> list[int]:
        return [
            address - segment.address + segment.offset
            for address in tags.get(tag, ())
            for segment in segments
            if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size
        ][:1]

    def chain(layout: struct.Struct, starts: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """Each record's offset and fields. Its last one is the distance to the next."""
        for offset in starts:
            for _ in range(_MAX_VERSIONS):
                *fields, distance = parsed(layout, offset)
                yield offset, *fields
                if not distance:
                    break
                offset += distance

    if not (tables := offsets_of(_DT_STRTAB)):
        return Elf(damaged=_DT_NEEDED in tags)
    versions = [
        string(tables[0] + parsed(_VERDAUX, at + aux)[0])
        for at, aux in chain(_VERDEF, offsets_of(_DT_VERDEF))
    ]
    needed_versions = (
        (string(tables[0] + library), string(tables[0] + version))
        for at, library, aux in chain(_VERNEED, offsets_of(_DT_VERNEED))
        for _, flags, version in chain(_VERNAUX, [at + aux])
        if not flags & _WEAK
    )

    def strings(tag: int) -> list[str]:
        return [string(tables[0] + offset) for offset in tags.get(tag, ())]

    search = ":".join(strings(_DT_RUNPATH) or strings(_DT_RPATH))
    return Elf(
        strings(_DT_NEEDED),
        [folder for folder in search.split(":") if folder],
        _DT_RUNPATH not in tags,
        "".join(strings(_DT_SONAME)[:1]),
        string(by_kind[_PT_INTERP].offset) if _PT_INTERP in by_kind else "",
        versions=versions,
        needed_versions=list(islice(needed_versions, _MAX_VERSIONS)),
    )
