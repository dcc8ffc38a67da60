"""Whether a request that chooses nothing would be read, and if not, why."""

import asyncio
from contextlib import suppress

from podbake.runtime.api.service import Service
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import OcrError
from podbake.runtime.extraction.schema import AUTO_NAMES
from podbake.runtime.extraction.store import SchemaStore
from podbake.runtime.settings import Settings

_LOAD_WAIT_S = 10  # for an engine to try the settings that were just saved


async def engine_state(engines: Engines, seconds: float) -> tuple[str, str | None]:
    """ready, loading or unavailable; and with the last, why."""
    try:
        await asyncio.wait_for(engines.ready(), seconds)
    except TimeoutError:
        return "loading", None
    except OcrError as error:
        return "unavailable", error.detail
    return "ready", None


def schema_warning(settings: Settings) -> str | None:
    name = settings.extract.default_schema
    try:
        if settings.extract.enabled and name.lower() not in ("", *AUTO_NAMES):
            SchemaStore(settings.data).get(name)
    except OcrError as error:
        return (
            "Extraction fails unless a request names its schema, as extract.default_schema "
            f"cannot be used. {error.detail}"
        )
    return None


def standing_warnings(service: Service) -> list[str]:
    """What makes reads fail though the default engine is ready. Nothing is loaded to find out."""
    settings = service.store.current
    warnings = [schema_warning(settings)]
    if not settings.enabled:
        warnings.append("Every read is refused, as PODBAKE_ENABLED is false.")
    if service.engines and settings.detect.mode in ("detector", "both"):
        with suppress(OcrError):  # a venv setting that is wrong shows under its own engine
            if error := service.engines.describe()["detection"].get("error"):
                warnings.append(f"Reads fail while detect.mode is {settings.detect.mode}. {error}")
    return list(filter(None, warnings))


async def tried_warnings(service: Service) -> list[str]:
    """`standing_warnings`, after the default engine has been made to read with these settings."""
    warnings = []
    if service.engines:
        state, reason = await engine_state(service.engines, _LOAD_WAIT_S)
        if state == "loading":
            warnings.append("The default engine is still loading, so it is not known to work yet.")
        elif reason:
            warnings.append(f"The default engine cannot read. {service.store.advised(reason)}")
    return warnings + standing_warnings(service)
