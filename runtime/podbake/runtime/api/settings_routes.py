"""Seeing, changing and reloading the settings."""

import os
import re
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from podbake.runtime.api.health import tried_warnings
from podbake.runtime.api.service import TheService
from podbake.runtime.api.shapes import problems
from podbake.runtime.settings import Settings, SettingsStore, keys
from podbake.runtime.settings.loading import overridden_variables
from podbake.runtime.settings.root import EDITABLE

router = APIRouter(prefix="/v1/settings", tags=["settings"])
# An address can hold a password, and an argument list a key.
_SECRET = re.compile(r"(key|token|cert|url|args|command)$")


class SettingsReply(BaseModel):
    values: dict[str, Any] = Field(description='By "section.key"; secrets are masked')
    editable: dict[str, Any] = Field(description="The JSON Schema of each that PATCH takes")
    saved: dict[str, str | None] = Field(
        default_factory=dict,
        description="The keys that PATCH has set, each with the variable that it wins over, if any",
    )
    warnings: list[str] = Field(
        default_factory=list, description="After a change: why reads fail with these settings"
    )


@cache
def _editable() -> dict[str, Any]:
    whole = Settings.model_json_schema()
    described = dict(whole["properties"])
    for section, entry in whole["properties"].items():
        if "$ref" in entry:
            members = whole["$defs"][entry["$ref"].rpartition("/")[2]]["properties"]
            described |= {f"{section}.{name}": schema for name, schema in members.items()}
    return {key: described[key] for key in keys.fields() if key in EDITABLE}


def _reply(store: SettingsStore, warnings: Iterable[str] = ()) -> SettingsReply:
    values = keys.flatten(store.current.model_dump(mode="json"))
    masked = {key: "***" for key, value in values.items() if value and _SECRET.search(key)}
    saved = dict.fromkeys(store.saved) | overridden_variables(store.saved, os.environ)
    return SettingsReply(
        values=values | masked, editable=_editable(), saved=saved, warnings=list(warnings)
    )


@router.get("")
async def get_settings(service: TheService) -> SettingsReply:
    """The settings in force."""
    return _reply(service.store)


@router.patch("", responses=problems(400, 413))
async def change_settings(
    changes: Annotated[dict[str, Any], Body()], service: TheService
) -> SettingsReply:
    """Change editable settings, now and after a restart. null forgets an earlier change."""
    await service.store.update(changes)
    return _reply(service.store, await tried_warnings(service))


@router.post("/reload", responses=problems(400))
async def reload_settings(service: TheService) -> SettingsReply:
    """Read the settings file again, as SIGHUP does."""
    await service.store.reload()
    return _reply(service.store, await tried_warnings(service))
