"""The main comparison as an SVG: one group of bars for each measure, each on its own scale."""

from html import escape

from benchmarks.build import report

_ROWS = (
    report.CLEAN,
    report.BUMP,
    report.PUSHED,
    report.PULLED,
    report.DEBIAN,
    report.ABOVE_BASE,
)
_COLOURS = {"plain": "#c4c9d0", "tuned": "#7d8794", "podbake": "#1f6feb"}
_MARGIN, _PANEL_WIDTH, _TITLE_AND_GAP = 16, 420, 42
_LABEL_WIDTH, _LONGEST_BAR, _BAR_PITCH = 112, 220, 22


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def chart(compared: report.Result) -> str:
    shapes, rows = [], [row for row in _ROWS if row.values(compared)]
    panel_height = _TITLE_AND_GAP + _BAR_PITCH * len(compared.keys() & report.BUILDERS)
    for number, row in enumerate(rows):
        left = _MARGIN + number % 2 * _PANEL_WIDTH
        top = _MARGIN + number // 2 * panel_height
        shapes.append(_text(left, top + 12, row.title, ' font-weight="bold"'))
        values = row.values(compared)
        for position, (builder, value) in enumerate(values.items()):
            x, y = left + _LABEL_WIDTH, top + 22 + position * _BAR_PITCH
            width = max(1.0, _LONGEST_BAR * value / max(values.values()))
            colour = _COLOURS[builder]
            shapes += [
                _text(left, y + 13, report.BUILDERS[builder]),
                f'<rect x="{x}" y="{y}" width="{width:.1f}" height="17" fill="{colour}"/>',
                _text(x + width + 6, y + 13, row.show(value)),
            ]
    width, height = 2 * _PANEL_WIDTH + _MARGIN, (len(rows) + 1) // 2 * panel_height + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
            "<title>podbake against a Dockerfile; shorter is better</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
