"""The engines that exist. A new one is a module and a line here."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from podbake.runtime.engines.base import EngineContext, ManagedEngine
from podbake.runtime.errors import BadRequest

if TYPE_CHECKING:
    from podbake.runtime.settings import Settings


@dataclass(frozen=True)
class EngineKind:
    name: str  # also its module, its section of the settings and, as NameEngine, its class
    aliases: tuple[str, ...] = ()
    venv: str | None = None
    served: bool = False  # it reads through a model server
    language_aware: bool = False
    returns: tuple[str, ...] = ("boxes",)

    def create(self, context: EngineContext) -> ManagedEngine:
        module = importlib.import_module(f"podbake.runtime.engines.{self.name}")
        engine: ManagedEngine = getattr(module, f"{self.name.capitalize()}Engine")(context)
        return engine


KINDS = (
    EngineKind("tesseract", language_aware=True, returns=("boxes", "regions")),
    EngineKind("paddle", ("paddleocr",), venv="paddle", language_aware=True),
    EngineKind("doctr", ("python-doctr",), venv="doctr"),
    EngineKind(
        "surya",
        ("surya2", "surya-ocr", "surya-ocr-2", "datalab-to/surya-ocr-2"),
        venv="surya",
        served=True,
        returns=("boxes", "regions", "tables", "meta"),
    ),
    EngineKind(
        "deepseek",
        ("deepseek-ocr", "deepseek-ocr-2", "deepseek-ai/deepseek-ocr-2"),
        served=True,
        returns=("boxes", "regions", "tables", "meta"),
    ),
)


def find_kind(name: str, models: dict[str, str] | None = None) -> EngineKind:
    """By its name, an alias, or the model that `models` gives for it, in any letter case."""
    wanted = name.strip().lower()
    for kind in KINDS:
        if wanted in (kind.name, *kind.aliases, (models or {}).get(kind.name, kind.name).lower()):
            return kind
    raise BadRequest(
        f"There is no OCR engine named {name[:80]!r}",
        f"Choose from {', '.join(kind.name for kind in KINDS)}.",
    )


def kind_in(settings: "Settings", name: str) -> EngineKind:
    """`find_kind`, with the models that these settings give the served engines."""
    return find_kind(name, {k.name: getattr(settings, k.name).model for k in KINDS if k.served})
