"""The top-level settings, the sections that they compose, and so the engines that exist."""

import shutil
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from podbake.core.manifest import VENVS_PATH
from podbake.runtime.errors import BadRequest
from podbake.runtime.outcomes import LANG_PATTERN, MAX_DPI, MIN_DPI, TextLayer, unless_auto
from podbake.runtime.settings.engines import EngineKind, EngineSettings, ServedModelSettings
from podbake.runtime.settings.engines.deepseek import DeepseekSettings
from podbake.runtime.settings.engines.doctr import DoctrSettings
from podbake.runtime.settings.engines.granite import GraniteSettings
from podbake.runtime.settings.engines.paddle import PaddleSettings
from podbake.runtime.settings.engines.surya import SuryaSettings
from podbake.runtime.settings.engines.tesseract import TesseractSettings
from podbake.runtime.settings.sections import (
    DetectSettings,
    ExtractSettings,
    GpuSettings,
    Section,
    VllmSettings,
)


def _default_engine() -> str:
    """The first engine; in an image that was baked without it, the last that stands in."""
    baked = [k.name for k in KINDS if k.stands_in and Path(VENVS_PATH, k.name).is_dir()]
    return baked[-1] if baked and not shutil.which(KINDS[0].name) else KINDS[0].name


class Settings(Section):
    editable = "default_engine fallback_engines dpi lang"
    coderai = "CODERAI", "api_token tls_cert tls_key log_level"

    data: Path = Field(
        default_factory=lambda: Path.home() / ".podbake",
        description="The writable folder for built venvs, weights, schemas and saved settings. It "
        "is ~/.podbake by default, and /cache in an image.",
    )
    host: str = Field(
        "127.0.0.1", description="The address to listen on. An image listens on 0.0.0.0."
    )
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    api_token: str | None = Field(
        None,
        repr=False,
        description="The bearer token that callers must send. A pod that listens beyond loopback "
        "without one makes its own, and prints it.",
    )
    tls_cert: str | None = Field(
        None,
        repr=False,
        description="A certificate, as PEM text or a file. With it the pod serves HTTPS.",
    )
    tls_key: str | None = Field(
        None, repr=False, description="The certificate's key, as PEM text or a file."
    )
    log_level: Literal["debug", "info", "warning", "error", "critical"] = Field(
        "info", description="How much to log. debug adds a line for each request."
    )

    enabled: bool = Field(True, description="Whether this pod reads documents.")
    default_engine: str = Field(
        default_factory=_default_engine,
        description="The engine for a request that names none. By default it is tesseract. "
        "An image without tesseract takes the first that it holds of surya, doctr and paddle.",
    )
    fallback_engines: tuple[str, ...] = Field(
        (), description="Engines to try, in order, on a page that was not read."
    )
    dpi: int | None = Field(
        None,
        ge=MIN_DPI,
        le=MAX_DPI,
        description="The resolution that a PDF's pages are rendered at. Left empty, it is chosen "
        "to suit the engine.",
    )
    lang: str | None = Field(
        None,
        pattern=LANG_PATTERN,
        examples=["it", "it+en"],
        description="The language for a request that names none, such as it or it+en. Left empty, "
        "it is the engine's own.",
    )
    text_layer: TextLayer = Field(
        "auto",
        description="With auto, a PDF's page that holds its own text gives that text without OCR. "
        "With off, every page is read by OCR.",
    )

    max_concurrency: int = Field(
        0,
        ge=0,
        description="The most pages in one engine at once. With 0, the engine gets as many as it "
        "can read at once.",
    )
    page_window: int = Field(
        0,
        ge=0,
        description="The most rendered pages held for one engine, over all documents. With 0, it "
        "is the number that the engine reads at once, plus a quarter of that or 2, "
        "whichever is more.",
    )
    raster_workers: int = Field(
        4,
        ge=1,
        description="The most processes that render pages. No more start than there are cores.",
    )
    raster_timeout_s: int = Field(
        120, ge=1, description="The seconds that rendering one page may take."
    )
    render_pixels: int = Field(
        25_000_000, ge=10_000, description="A larger page is scaled down to this many pixels."
    )

    max_upload_mb: float = Field(
        100,
        gt=0,
        description="The largest file, in MiB. A request with several files may hold ten times "
        "that. A larger one gets status 413.",
    )
    max_pages: int = Field(
        5000,
        ge=0,
        description="The most pages to read of one document, or 0 for any number. A request for "
        "more gets status 413.",
    )
    max_pixels: int = Field(
        150_000_000,
        ge=1,
        description="The most pixels in an uploaded image. A larger one gets status 413.",
    )
    max_queued_pages: int = Field(
        10_000,
        ge=1,
        description="The most pages waiting or being read. Further work gets status 429, but an "
        "idle pod still takes one longer document.",
    )
    max_queued_documents: int = Field(
        256, ge=1, description="The most documents in hand. Further work gets status 429."
    )
    upload_timeout_s: float = Field(
        60,
        gt=0,
        description="An upload of which nothing arrives for this many seconds gets status 408, "
        "and loses its place in the queue.",
    )
    request_timeout_s: float = Field(
        0,
        ge=0,
        description="A request that is not answered within this many seconds gets status 504. "
        "With 0 there is no limit, and jobs never have one.",
    )
    drain_timeout_s: float = Field(
        120,
        ge=0,
        description="The seconds that a pod has to finish its work after SIGTERM. What is still "
        "unread then gets status 503.",
    )
    job_ttl_s: float = Field(
        3600, gt=0, description="The seconds for which a finished job is kept."
    )
    max_finished_jobs: int = Field(
        256,
        ge=1,
        description="The most finished jobs to keep. The oldest fetched ones make room. If none "
        "has been fetched, a new job gets status 429.",
    )

    # A line here registers an engine.
    tesseract: TesseractSettings = Field(default_factory=TesseractSettings)
    paddle: PaddleSettings = Field(default_factory=PaddleSettings)
    doctr: DoctrSettings = Field(default_factory=DoctrSettings)
    surya: SuryaSettings = Field(default_factory=SuryaSettings)
    deepseek: DeepseekSettings = Field(default_factory=DeepseekSettings)
    granite: GraniteSettings = Field(default_factory=GraniteSettings)

    detect: DetectSettings = Field(default_factory=DetectSettings)
    vllm: VllmSettings = Field(default_factory=VllmSettings)
    gpu: GpuSettings = Field(default_factory=GpuSettings)
    extract: ExtractSettings = Field(default_factory=ExtractSettings)

    _no_language = field_validator("lang")(unless_auto)

    @field_validator("data")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("api_token")
    @classmethod
    def _trimmed(cls, token: str | None) -> str | None:
        # A token read from a file usually ends in a line break, which no header can carry.
        return (token or "").strip() or None

    def section(self, engine: str) -> EngineSettings:
        section: EngineSettings = getattr(self, engine)
        return section

    def served(self) -> list[ServedModelSettings]:
        """The sections of the engines that read through a model server."""
        return [section for _, section in self if isinstance(section, ServedModelSettings)]


SECTIONS = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
KINDS = tuple(section.kind for section in SECTIONS.values() if issubclass(section, EngineSettings))
_LEVELS = {"": Settings} | {f"{name}.": section for name, section in SECTIONS.items()}
EDITABLE = frozenset(path + key for path, each in _LEVELS.items() for key in each.editable.split())
_OCR_KEYS = "enabled default_engine fallback_engines dpi max_concurrency page_window raster_workers"
CODERAI_ALIASES = {
    "CODERAI_OCR_SURYA_MODEL_ID": "surya.model",
    **{f"CODERAI_OCR_{key.upper()}": key for key in _OCR_KEYS.split()},
    **{
        f"{section.coderai[0]}_{key.upper()}": path + key
        for path, section in _LEVELS.items()
        for key in section.coderai[1].split()
    },
}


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


def kind_in(settings: Settings, name: str) -> EngineKind:
    """`find_kind`, with the models that these settings give the served engines."""
    return find_kind(name, {section.kind.name: section.model for section in settings.served()})
