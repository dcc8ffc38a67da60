"""Languages as people name them, in the codes that each engine knows."""

import re

from podbake.runtime.errors import BadRequest

# ISO 639-1, tesseract's code, and the name in English.
_TABLE = """
af afr afrikaans; ar ara arabic; be bel belarusian; bg bul bulgarian; bs bos bosnian;
ca cat catalan; cs ces czech; cy cym welsh; da dan danish; de deu german; el ell greek;
en eng english; es spa spanish; et est estonian; eu eus basque; fa fas persian; fi fin finnish;
fr fra french; ga gle irish; gl glg galician; he heb hebrew; hi hin hindi; hr hrv croatian;
hu hun hungarian; id ind indonesian; is isl icelandic; it ita italian; ja jpn japanese;
ko kor korean; la lat latin; lt lit lithuanian; lv lav latvian; mk mkd macedonian; ms msa malay;
mt mlt maltese; nl nld dutch; no nor norwegian; pl pol polish; pt por portuguese;
ro ron romanian; ru rus russian; sk slk slovak; sl slv slovenian; sq sqi albanian;
sr srp serbian; sv swe swedish; sw swa swahili; ta tam tamil; te tel telugu; th tha thai;
tr tur turkish; uk ukr ukrainian; ur urd urdu; vi vie vietnamese; zh chi_sim chinese
"""
_CODES = {name: row.split() for row in _TABLE.split(";") for name in row.split()}
_PADDLE_OWN = {"zh": "ch", "ja": "japan", "ko": "korean", "sr": "rs_cyrillic"}


def _names(text: str) -> list[str]:
    """Without their regions: "it-IT, eng" gives ["it", "eng"]."""
    names = re.findall(r"[^+,\s]+", text.lower())
    if not names or not all(re.fullmatch(r"[a-z][\w-]{0,39}", name, re.ASCII) for name in names):
        raise BadRequest(f"{text[:60]!r} is not a language", 'Give one such as "it" or "ita+eng".')
    regional = (re.fullmatch(r"([a-z]{2})[-_](?:[a-z]{2}|\d{3})", name) for name in names)
    return [match[1] if match else name for match, name in zip(regional, names, strict=True)]


def tesseract_languages(text: str) -> list[str]:
    """Names that are not known pass as they are: they may be a user's own data files."""
    return list(dict.fromkeys(_CODES[name][1] if name in _CODES else name for name in _names(text)))


def paddle_language(text: str) -> str:
    """The first one named: each of Paddle's models reads a whole script."""
    code = iso_languages(text)[0]
    return _PADDLE_OWN.get(code, code)


def iso_languages(text: str) -> list[str]:
    """Two-letter codes; names that are not known pass as they are."""
    return list(dict.fromkeys(_CODES[name][0] if name in _CODES else name for name in _names(text)))
