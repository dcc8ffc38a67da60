"""Seeing, changing and reloading the settings."""

import re
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from podbake.runtime.api.service import TheService
from podbake.runtime.api.shapes import problems
from podbake.runtime.settings import Settings, keys
from podbake.runtime.settings.root import EDITABLE

router = APIRouter(prefix="/v1/settings", tags=["settings"])
# An address can hold a password, and an argument list a key.
_SECRET = re.compile(r"(key|token|cert|url|args|command)$")


class SettingsReply(BaseModel):
    values: dict[str, Any] = Field(description='By "section.key"; secrets are masked')
    editable: dict[str, Any] = Field(description="The JSON Schema of each that PATCH takes")


@cache
def _editable() -> dict[str, Any]:
    whole = Settings.model_json_schema()
    described = dict(whole["properties"])
    for section, entry in whole["properties"].items():
        if "$ref" in entry:
            members = whole["$defs"][entry["$ref"].rpartition("/")[2]]["properties"]
            described |= {f"{section}.{name}": schema for name, schema in members.items()}
    return {key: described[key] for key in keys.fields() if key in EDITABLE}


def _reply(settings: Settings) -> SettingsReply:
    values = keys.flatten(settings.model_dump(mode="json"))
    masked = {key: "***" for key, value in values.items() if value and _SECRET.search(key)}
    return SettingsReply(values=values | masked, editable=_editable())


@router.get("")
async def get_settings(service: TheService) -> SettingsReply:
    """The settings in force."""
    return _reply(service.store.current)


@router.patch("", responses=problems(400))
async def change_settings(
    changes: Annotated[dict[str, Any], Body()], service: TheService
) -> SettingsReply:
    """Change editable settings, now and after a restart. null forgets an earlier change."""
    return _reply(await service.store.update(changes))


@router.post("/reload", responses=problems(400))
async def reload_settings(service: TheService) -> SettingsReply:
    """Read the settings file again, as SIGHUP does."""
    return _reply(await service.store.reload())
