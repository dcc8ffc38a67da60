"""Settings from their sources. A later source wins: the TOML file, CODERAI_* variables,
PODBAKE_* variables, what the console saved, the command line."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import read_text, read_toml, write_atomic
from podbake.runtime.errors import BadRequest
from podbake.runtime.settings import keys
from podbake.runtime.settings.faults import demand
from podbake.runtime.settings.root import CODERAI_ALIASES, EDITABLE, Settings, kind_in

SAVED_FORMAT = 1
SAVED_FILE = "settings.json"
_CODERAI_WAITING = "CODERAI_SERVER_QUEUE_MAX_SIZE"
_CODERAI_RUNNING = "CODERAI_SERVER_MAX_PARALLEL_REQUESTS"


class Given(NamedTuple):
    value: Any
    origin: str  # what an error tells the user to change


def given(values: Mapping[str, Any], source: str = "") -> dict[str, Given]:
    return {
        key: Given(value, f"{source}: {key}" if source else key)
        for key, value in keys.flatten(values).items()
    }


def coderai_values(environ: Mapping[str, str]) -> dict[str, Any]:
    """The settings that coderai's variables hold inside JSON."""
    values = {}
    if seeds := _json_variable(environ, "CODERAI_SEED_MODELS", list):
        if not (isinstance(seeds[0], dict) and "path" in seeds[0]):
            raise InputError("CODERAI_SEED_MODELS names no model", 'Use [{"path": "MODEL"}].')
        values["vllm.model"] = seeds[0]["path"]
    if context := _json_variable(environ, "CODERAI_VLLM_CONFIG", dict).get("ctx"):
        values["vllm.max_model_len"] = context
    return values


def _json_variable(environ: Mapping[str, str], name: str, kind: type[Any]) -> Any:
    text = environ.get(name, "").strip()
    try:
        value = json.loads(text) if text else kind()
    except ValueError as error:
        raise InputError(f"{name} is not JSON ({error})", "Correct it, or unset it.") from error
    if not isinstance(value, kind):
        shape = "list" if kind is list else "object"
        raise InputError(f"{name} is not a JSON {shape}", "Correct it, or unset it.")
    return value


def _from_variables(environ: Mapping[str, str]) -> dict[str, Given]:
    found = given(coderai_values(environ), "CODERAI_* variables")
    if waiting := environ.get(_CODERAI_WAITING, "").strip():
        # coderai bounds the requests that wait apart from those that run; here they are one count.
        counts = (waiting, environ.get(_CODERAI_RUNNING, "").strip() or "0")
        total = sum(map(int, counts)) if all(map(str.isdecimal, counts)) else "+".join(counts)
        found["max_queued_documents"] = Given(total, f"{_CODERAI_WAITING} + {_CODERAI_RUNNING}")
    for name, key in (CODERAI_ALIASES | {keys.variable(key): key for key in keys.fields()}).items():
        text = environ.get(name, "").strip()
        # Kubernetes sets PODBAKE_PORT=tcp://... in every pod near a Service named podbake.
        if text and not (key == "port" and text.startswith("tcp://")):
            found[key] = Given(text, name)
    return found


def misspelt_variables(environ: Mapping[str, str]) -> list[str]:
    """A warning for each PODBAKE_* variable that is nearly a setting."""
    known = {keys.variable(key) for key in keys.fields()}
    return [
        f"{name} is not a setting; did you mean {keys.variable(close)}?"
        for name in environ
        if name.startswith("PODBAKE_")
        and name not in known
        and not name.startswith(("PODBAKE_PORT_", "PODBAKE_SERVICE_"))
        and (close := keys.closest_key(name.removeprefix("PODBAKE_").lower()))
    ]


def overridden_variables(saved: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, str]:
    """For each saved key, the variable that is set in vain."""
    found = _from_variables(environ)
    return {key: found[key].origin for key in saved if key in found}


def saved_caveat(complaint: str, saved: Iterable[str], where: str) -> str:
    """What must follow a complaint that advises a variable which a saved value would win over."""
    return "".join(
        f" But {key} has a saved value, which wins over the variable: change or forget it {where}."
        for key in saved
        if re.search(rf"\b{keys.variable(key)}\b", complaint)
    )


def local_caveat(complaint: str, data: Path) -> str:
    """`saved_caveat` for a command, whose user may have no console running."""
    return saved_caveat(complaint, read_saved(data), f"in the console, or in {data / SAVED_FILE}")


@contextmanager
def advising(data: Path) -> Iterator[None]:
    """Add `local_caveat` to the hint of any error."""
    try:
        yield
    except PodbakeError as error:
        error.hint = (error.hint + local_caveat(f"{error.message} {error.hint}", data)).strip()
        raise


def read_saved(data: Path) -> dict[str, Any]:
    path = data / SAVED_FILE
    if not os.path.exists(path):
        return {}
    try:
        saved = json.loads(read_text(path))
        newer, values = saved["format"] > SAVED_FORMAT, dict(saved.get("values", {}))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: not a saved settings file", "Delete it.") from error
    if newer:
        raise InputError(f"{path}: format {saved['format']}", "Upgrade podbake, or delete it.")
    if refused := sorted(values.keys() - EDITABLE):
        raise InputError(f"{path}: {refused[0]} cannot be set there", "Remove it from the file.")
    return values


def write_saved(data: Path, values: Mapping[str, Any]) -> None:
    content = json.dumps({"format": SAVED_FORMAT, "values": values}, indent=2)
    write_atomic(data / SAVED_FILE, content + "\n", durable=True)


def validate(sources: Mapping[str, Given]) -> Settings:
    values = {}
    for key, (value, origin) in sources.items():
        if key not in keys.fields():
            close = keys.closest_key(key)
            hint = f"Did you mean {close}?" if close else "docs/settings.md lists them."
            raise InputError(f"{origin} is not a setting", hint)
        values[key] = keys.from_text(key, value) if isinstance(value, str) else value
    try:
        settings = Settings.model_validate(keys.nest(values))
    except ValidationError as error:
        fault = error.errors()[0]
        path = [str(part) for part in fault["loc"]]
        key = next((k for k in (".".join(path[:2]), *path[:1]) if k in sources), ".".join(path))
        origin = sources[key].origin if key in sources else key
        field = keys.fields().get(key, FieldInfo())
        hint = f"{key}: {field.description.removesuffix('.')}." if field.description else ""
        raise InputError(f"{origin} {demand(fault, field.examples)}", hint) from error
    return _with_engine_names(settings, sources)


def _with_engine_names(settings: Settings, sources: Mapping[str, Given]) -> Settings:
    """Each engine by its own name. A misspelt fallback would show only once a page needed it."""

    def own_name(key: str, name: str) -> str:
        try:
            return kind_in(settings, name).name
        except BadRequest as error:
            raise InputError(f"{sources[key].origin}: {error.message}", error.hint) from error

    default = own_name("default_engine", settings.default_engine)
    fallbacks = tuple(own_name("fallback_engines", name) for name in settings.fallback_engines)
    named = {"default_engine": default, "fallback_engines": fallbacks}
    return settings.model_copy(update={key: named[key] for key in named.keys() & sources.keys()})


def load_settings(
    overrides: Mapping[str, Any] | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    saved: Mapping[str, Any] | None = None,
) -> Settings:
    """`overrides` has dotted or nested keys; `saved` stands in for the data folder's file."""
    config = os.environ.get("PODBAKE_CONFIG")
    sources = given(defaults or {})
    sources |= given(read_toml(Path(config)), config) if config else {}
    sources |= _from_variables(os.environ)
    last = given(overrides or {})
    if saved is not None:
        return validate(sources | given(saved) | last)
    data = validate(sources | last).data
    return validate(sources | given(read_saved(data), str(data / SAVED_FILE)) | last)
