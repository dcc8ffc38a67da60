"""What the operator declares about a fleet."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from podbake.core.errors import InputError
from podbake.runtime.settings.faults import demand

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
# The controller gives every pod these; another value would cut the pod off from it.
_RESERVED = {"PODBAKE_API_TOKEN", "PODBAKE_HOST", "PODBAKE_PORT"}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smh]?)", value.strip().lower())
    if not match:
        raise ValueError(f'"{value}" is not a duration such as 90s, 5m or 2h')
    return float(match[1]) * _UNITS[match[2]]


Seconds = Annotated[float, BeforeValidator(_seconds)]


class FleetSpec(BaseModel):
    """Each field is the option of `podbake fleet up` with that name."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    image: str = Field(min_length=1)
    provider: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] = "docker"
    min_pods: int = Field(1, ge=0)
    max_pods: int | None = Field(None, ge=1)
    keep_warm: int = Field(0, ge=0)
    keep_warm_for: Seconds = Field("30m", gt=0, validate_default=True)
    parallel_boots: int = Field(8, ge=1)
    boot_timeout: Seconds = Field("15m", gt=0, validate_default=True)
    idle_timeout: Seconds = Field("5m", ge=0, validate_default=True)
    pages_per_pod: int | None = Field(None, ge=1)
    network: str | None = None
    gpu: tuple[str, ...] = ()
    volume: tuple[str, ...] = ()
    env: dict[str, str] = Field({}, repr=False)
    option: dict[str, str] = {}

    @property
    def ceiling(self) -> int:
        """The most pods that may exist at once."""
        return self.max_pods or max(self.min_pods, self.keep_warm, 1)

    @field_validator("env")
    @classmethod
    def _not_reserved(cls, env: dict[str, str]) -> dict[str, str]:
        if taken := sorted(_RESERVED & env.keys()):
            raise ValueError(f"the fleet sets {taken[0]} on its pods itself")
        return env

    @model_validator(mode="after")
    def _floor_under_ceiling(self) -> Self:
        for option, pods in (("min-pods", self.min_pods), ("keep-warm", self.keep_warm)):
            if pods > self.ceiling:
                raise ValueError(f"--{option} {pods} is more than --max-pods {self.ceiling}")
        return self


def make_spec(options: Mapping[str, Any], standing: FleetSpec | None = None) -> FleetSpec:
    """The standing declaration, if there is one, with these options changed."""
    kept = standing.model_dump() if standing else {}
    if standing and options.get("provider", standing.provider).lower() != standing.provider:
        kept = standing.model_dump(exclude={"network", "gpu", "volume", "option"})
    try:
        return FleetSpec.model_validate({**kept, **options})
    except ValidationError as error:
        first = error.errors()[0]
        option = f"--{str(first['loc'][0]).replace('_', '-')}: " if first["loc"] else ""
        own = {
            "missing": "a new fleet needs it",
            "value_error": first["msg"].removeprefix("Value error, "),
        }
        cause = own.get(first["type"]) or f"it {demand(first)}"
        raise InputError(option + cause, "See `podbake fleet up --help`.") from None
