"""Generated pages, as people scan them and as programs write them."""

import io
import random

import pypdfium2
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from tests.support import CASES, EXPECTED

SCANS = CASES / "scans"
LINES = EXPECTED["scans"]["skew_7.png"]["pages"][0].splitlines()
CELLS = EXPECTED["scans"]["invoice_table.pdf"]["cells"]


def font(size=28, name="DejaVuSerif.ttf"):
    return ImageFont.truetype(name, size)


def printed(lines=LINES[2:6], size=(1000, 560), *, at=(80, 80), letters=28, ink="black", on=None):
    page = on or Image.new("RGB", size, "white")
    for number, line in enumerate(lines):
        place = (at[0], at[1] + round(1.6 * letters * number))
        ImageDraw.Draw(page).text(place, line, ink, font(letters))
    return page


def prose(count, seed, width=80):
    """Lines of shuffled words, no longer than `width` characters."""
    words, chance = " ".join(LINES[2:]).split(), random.Random(seed)
    return [
        " ".join(chance.choices(words, k=width))[:width].rpartition(" ")[0] for _ in range(count)
    ]


def ruled_table(rows=CELLS, *, down=True):
    """Between two sentences."""
    page = printed(LINES[2:3], (1000, 260 + 60 * len(rows)), at=(80, 50))
    draw, foot = ImageDraw.Draw(page), 120 + 60 * len(rows)
    for y in range(120, foot + 1, 60):
        draw.line((80, y, 920, y), "black", 2)
    for x in range(80, 921, 210) if down else ():
        draw.line((x, 120, x, foot), "black", 2)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            draw.text(
                (92 + 210 * column, 134 + 60 * row), cell, "black", font(name="DejaVuSans.ttf")
            )
    return printed(LINES[3:4], at=(80, foot + 40), on=page)


def smudged():
    """Lines of print in which each word has run into one blot."""
    page, chance = Image.new("L", (600, 300), "white"), random.Random(0)
    for y in range(40, 260, 12):
        x = 40
        while (end := x + chance.randrange(8, 40)) < 560:
            page.paste(90, (x, y, end, y + 3))
            x = end + 4
    return page


def turned(page, clockwise):
    return page.rotate(-clockwise, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def shaded(page, darkest=90):
    """In a shadow that deepens to the right."""
    ramp = Image.linear_gradient("L").rotate(90).resize(page.size)
    light = ramp.point(lambda level: 240 - level * (240 - darkest) // 255)
    return ImageChops.multiply(page, light.convert(page.mode))


def noise(size, seed=0):
    return Image.frombytes("L", size, random.Random(seed).randbytes(size[0] * size[1]))


def scanned(page, seed=0):
    """A little soft and grainy."""
    grain = noise(page.size, seed).point(lambda level: level // 20)
    return ImageChops.subtract(page.convert("L").filter(ImageFilter.GaussianBlur(0.6)), grain)


def photograph(size=(900, 600), seed=0):
    """With detail at every scale."""
    picture = Image.new("L", size, 128)
    for step, weight in ((150, 1), (40, 0.4), (12, 0.25), (4, 0.12)):
        layer = noise((size[0] // step, size[1] // step), seed + step)
        picture = Image.blend(picture, layer.resize(size, Image.Resampling.BICUBIC), weight)
    return picture


def saved(page, kind="PNG", **options):
    page.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def written(lines, x=40, y=260, size=12):
    """A PDF's operators for lines of text."""
    return (
        f"BT /F {size} Tf {1.4 * size} TL {x} {y} Td {' '.join(f'({s}) Tj T*' for s in lines)} ET"
    )


def pdf(content, *, box="0 0 450 300", page="", face="", picture=None):
    """One page with Helvetica as /F, and `picture` (size, filters, bytes) as /P."""

    def stream(data, keys=""):
        return f"<< {keys} /Length {len(data)} >>\nstream\n".encode() + data + b"\nendstream"

    (width, height), method, data = picture or ((1, 1), "ASCIIHexDecode", b"ff>")
    filters = f"[/{method.replace(' ', ' /')}]" if " " in method else f"/{method}"
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Count 1 /Kids [3 0 R] >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [{box}] {page} /Contents 4 0 R "
        "/Resources << /Font << /F 5 0 R >> /XObject << /P 6 0 R >> >> >>".encode(),
        stream(content.encode("cp1252")),
        f"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica {face} >>".encode(),
        stream(
            data,
            f"/Subtype /Image /Width {width} /Height {height} /Filter {filters} "
            "/ColorSpace /DeviceGray /BitsPerComponent 8",
        ),
        stream(b"1 beginbfrange <20> <7e> <e020> endbfrange"),  # a wrong /ToUnicode
    ]
    file, table = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    trailer = f"trailer << /Root 1 0 R /Size {len(objects) + 1} >>\nstartxref\n{len(file)}\n%%EOF\n"
    return file + (table + trailer).encode()


def with_a_damaged_page():
    """A PDF whose second page is cropped to nothing, between two with text of their own."""
    whole, file = pypdfium2.PdfDocument.new(), io.BytesIO()
    for text, keys in (("court order", ""), ("lost", "/CropBox [900 900 950 950]"), ("paper", "")):
        whole.import_pages(pypdfium2.PdfDocument(pdf(written([text]), page=keys)))
    whole.save(file)
    return file.getvalue()


def xfa_form_of_two_pages():
    with pypdfium2.PdfDocument(SCANS / "xfa_placeholder.pdf") as form:
        form.import_pages(pypdfium2.PdfDocument(pdf(written(["Please wait"]))))
        form.save(file := io.BytesIO())
    return file.getvalue()
