"""What a program or a shared library asks of the dynamic loader."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any, NamedTuple

from podbake.core.platform import AMD64, ARCHITECTURES

ELF_MAGIC = b"\x7fELF"
_MAX_TAGS = 4096
_MAX_VERSIONS = 1 << 15  # what their index can count
_WEAK = 2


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

    def offsets_of(tag: str) -> list[int]:
        return [
            address - segment.p_vaddr + segment.p_offset
            for address in tags.get(tag, ())
            for segment in segments
            if segment.p_type == "PT_LOAD" and 0 <= address - segment.p_vaddr < segment.p_filesz
        ][:1]

    def chain(structure: Any, starts: Sequence[int], step: str) -> Iterator[tuple[int, Any]]:
        for offset in starts:
            for _ in range(_MAX_VERSIONS):
                yield offset, (record := parsed(structure, offset))
                if not record[step]:
                    break
                offset += record[step]

    if not (tables := offsets_of("DT_STRTAB")):
        return Elf(damaged="DT_NEEDED" in tags)
    shapes = file.structs
    versions = [
        string(tables[0] + parsed(shapes.Elf_Verdaux, at + record.vd_aux).vda_name)
        for at, record in chain(shapes.Elf_Verdef, offsets_of("DT_VERDEF"), "vd_next")
    ]
    needed_versions = (
        (string(tables[0] + library.vn_file), string(tables[0] + version.vna_name))
        for at, library in chain(shapes.Elf_Verneed, offsets_of("DT_VERNEED"), "vn_next")
        for _, version in chain(shapes.Elf_Vernaux, [at + library.vn_aux], "vna_next")
        if not version.vna_flags & _WEAK
    )

    def strings(tag: str) -> list[str]:
        return [string(tables[0] + offset) for offset in tags.get(tag, ())]

    search = ":".join(strings("DT_RUNPATH") or strings("DT_RPATH"))
    return Elf(
        strings("DT_NEEDED"),
        [folder for folder in search.split(":") if folder],
        "DT_RUNPATH" not in tags,
        "".join(strings("DT_SONAME")[:1]),
        string(by_type["PT_INTERP"].p_offset) if "PT_INTERP" in by_type else "",
        versions=versions,
        needed_versions=list(islice(needed_versions, _MAX_VERSIONS)),
    )
