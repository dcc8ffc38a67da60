"""What a program or a shared library asks of the dynamic loader."""

from collections.abc import Sequence
from itertools import islice
from typing import IO, Any, NamedTuple

from podbake.core.platform import AMD64, ARCHITECTURES

ELF_MAGIC = b"\x7fELF"
_MAX_TAGS = 4096


class Elf(NamedTuple):
    needed: Sequence[str] = ()
    search: Sequence[str] = ()  # RUNPATH, else RPATH
    inherited: bool = False  # an RPATH also serves the libraries that this file loads
    soname: str = ""
    interpreter: str = ""
    damaged: bool = False
    machine: int = AMD64.elf_machine


def read_elf(stream: IO[bytes]) -> Elf | None:
    """None for what no image's loader opens: objects, and other processors' code."""
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    head = stream.read(20)
    machine = int.from_bytes(head[18:], "little")
    known = any(machine == each.elf_machine for each in ARCHITECTURES.values())
    if not (known and head[16:18] in (b"\2\0", b"\3\0") and head[4] == 2):
        return None
    try:
        return _read(ELFFile(stream), stream)._replace(machine=machine)
    except (ELFError, ConstructError, ValueError, OverflowError, OSError):
        return Elf(damaged=True, machine=machine)


def _read(file: Any, stream: IO[bytes]) -> Elf:
    """Goes by program headers alone, as the loader does: sections may be stripped or stale."""

    def parsed(structure: Any, offset: int) -> Any:
        stream.seek(offset)
        return structure.parse_stream(stream)

    def string(offset: int) -> str:
        stream.seek(offset)
        return stream.read(1 << 14).partition(b"\0")[0].decode(errors="surrogateescape")

    segments = [
        parsed(file.structs.Elf_Phdr, file["e_phoff"] + number * file["e_phentsize"])
        for number in range(file["e_phnum"])
    ]
    by_type = {segment.p_type: segment for segment in segments if segment.p_filesz}
    if not (dynamic := by_type.get("PT_DYNAMIC")):
        return Elf()
    tags: dict[str, list[int]] = {}
    offsets = range(dynamic.p_offset, dynamic.p_offset + dynamic.p_filesz, 16)
    for offset in islice(offsets, _MAX_TAGS):
        tag = parsed(file.structs.Elf_Dyn, offset)
        if tag.d_tag == "DT_NULL":
            break
        tags.setdefault(tag.d_tag, []).append(tag.d_val)
    tables = [
        address - segment.p_vaddr + segment.p_offset
        for address in tags.get("DT_STRTAB", ())
        for segment in segments
        if segment.p_type == "PT_LOAD" and 0 <= address - segment.p_vaddr < segment.p_filesz
    ]
    if not tables:
        return Elf(damaged="DT_NEEDED" in tags)

    def strings(tag: str) -> list[str]:
        return [string(tables[0] + offset) for offset in tags.get(tag, ())]

    search = ":".join(strings("DT_RUNPATH") or strings("DT_RPATH"))
    return Elf(
        strings("DT_NEEDED"),
        [folder for folder in search.split(":") if folder],
        "DT_RUNPATH" not in tags,
        "".join(strings("DT_SONAME")[:1]),
        string(by_type["PT_INTERP"].p_offset) if "PT_INTERP" in by_type else "",
    )
