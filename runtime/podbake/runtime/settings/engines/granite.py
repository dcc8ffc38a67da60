from pydantic import Field

from podbake.runtime.settings.engines import EngineKind, ModelName, RepairingSettings
from podbake.runtime.settings.sections import Share

MODEL = "ibm-granite/granite-docling-258M"


class GraniteSettings(RepairingSettings):
    kind = EngineKind(
        "granite",
        ("granite-docling", MODEL.lower()),
        served=True,
        returns=("boxes", "regions", "tables", "meta"),
        server_arguments=("--limit-mm-per-prompt", '{"image": 1}'),
        # In float16 it writes nothing but exclamation marks.
        dtype_before_ampere="float32",
        revisions=((MODEL, "cfc93c2fafd4b19bc7ea2f4206d4579d0ab9de6a"),),
    )

    model: ModelName = MODEL
    gpu_share: Share = 0.3
    max_tokens: int = Field(
        default=7000,
        ge=1,
        description="The most tokens in a reply. With the page, its context holds about this many.",
    )
