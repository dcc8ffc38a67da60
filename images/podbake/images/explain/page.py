"""An overview as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from podbake.core.text import format_size
from podbake.images.explain.overview import Overview, PackageSummary
from podbake.images.explain.treemap import Box, treemap

_MAP = Box(0, 0, 1200, 620)
_HUES = (212, 152, 28, 280, 352, 186, 56, 100)
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _groups(view: Overview) -> list[tuple[str, list[PackageSummary]]]:
    """Packages by the venvs that hold them, so that each stored byte is drawn once."""
    base = PackageSummary(view.base, "", view.base_size, [], [], "")
    groups = {"the base": [base]} if view.base_size > 0 else {}
    for package in view.packages:
        if package.size > 0:
            groups.setdefault(" + ".join(package.venvs), []).append(package)
    ranked = sorted(groups.items(), key=lambda group: -_total(group[1]))
    if len(ranked) > len(_HUES):  # more colours could not be told apart
        rest = [package for _, packages in ranked[len(_HUES) - 1 :] for package in packages]
        ranked[len(_HUES) - 1 :] = [("the rest", sorted(rest, key=lambda each: -each.size))]
    return sorted(ranked, key=lambda group: -_total(group[1]))


def _total(packages: Iterable[PackageSummary]) -> int:
    return sum(package.size for package in packages)


def _colour(number: int) -> str:
    return f"--hue:{_HUES[number]}"


def _tile(package: PackageSummary, colour: str, box: Box) -> str:
    size, group = format_size(package.size), ", ".join(package.venvs) or "the base"
    tip = [f"{package.name} {package.version}", f"{size} in {group}", " → ".join(package.chain)]
    place = (
        f"left:{box.x / _MAP.width:.3%};top:{box.y / _MAP.height:.3%};"
        f"width:{box.width / _MAP.width:.3%};height:{box.height / _MAP.height:.3%}"
    )
    title = escape("\n".join(tip).strip())
    label = f"<b>{escape(package.name)}</b><span>{size}</span>"
    return f'<div class="tile" style="{colour};{place}" title="{title}">{label}</div>'


def _map(view: Overview) -> Iterator[str]:
    groups = _groups(view)
    yield '<ul class="legend">'
    for number, (name, packages) in enumerate(groups):
        size = format_size(_total(packages))
        yield f'<li style="{_colour(number)}">{escape(name)} <span>{size}</span></li>'
    yield '</ul><div class="map" role="img" aria-label="Packages by size, as in the table below">'
    regions = treemap([_total(packages) for _, packages in groups], _MAP)
    for number, ((_, packages), region) in enumerate(zip(groups, regions, strict=True)):
        boxes = treemap([package.size for package in packages], region)
        for package, box in zip(packages, boxes, strict=True):
            yield _tile(package, _colour(number), box)
    yield "</div>"


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f'<h2>{title}</h2><div class="scroll"><table><thead><tr>'
    yield "".join(f"<th>{name}</th>" for name in header) + "</tr></thead><tbody>"
    for row in rows:
        yield "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>"
    yield "</tbody></table></div>"


def page(view: Overview) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    venvs = [
        (venv.name, f"{venv.packages}", format_size(venv.size) if venv.baked else "not baked")
        for venv in view.venvs
    ]
    packages = [
        (p.name, p.version, ", ".join(p.venvs), " → ".join(p.chain[:-1]) or "the profile", size)
        for p in view.packages
        for size in [format_size(p.size)]
    ]
    layers = [
        (str(number), layer.digest[7:19], layer.content, format_size(layer.size))
        for number, layer in enumerate(view.layers, 1)
    ]
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{escape(view.profile)}: what the image holds</title>",
        f"<style>{style}</style></head><body><h1>{escape(view.profile)}</h1>",
        f"<p><b>{format_size(view.unpacked_size)}</b> in the base and the venvs, unpacked; ",
        f"<b>{format_size(view.stored_size)}</b> in all as stored, in {len(view.layers)} layers. ",
        "A wheel that venvs share is stored, and drawn, once.</p>",
        f"<p><code>{escape(view.digest)}</code></p>",
        *_map(view),
        *_table("Venvs", ("Venv", "Packages", "Size"), venvs),
        *_table("Packages", ("Package", "Version", "Venvs", "Brought by", "Size"), packages),
        *_table("Layers", ("Layer", "Digest", "Holds", "Stored"), layers),
        "</body></html>\n",
    ]
    return "\n".join(lines)
