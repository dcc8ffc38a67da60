"""Settings of structured extraction."""

from pydantic import ConfigDict, Field, SecretStr

from podbake.runtime.settings.sections import Section


class ExtractSettings(Section):
    model_config = ConfigDict(allow_inf_nan=True)
    # Not `model`: for a managed server it names weights to download and load.
    editable = "enabled default_schema max_tokens context_tokens constrain check timeout_s"

    enabled: bool = Field(default=True, description="Answer requests for structured fields.")
    url: str | None = Field(
        default=None,
        pattern=r"^https?://\S+$",
        description="An OpenAI-compatible server, such as http://host:8000/v1. "
        "Without it the pod runs the model itself.",
    )
    model: str | None = Field(
        default=None,
        description="The text model. By default, the only one that the server lists.",
    )
    api_key: SecretStr | None = Field(default=None, description="That server's bearer token.")
    default_schema: str = Field(
        default="auto",
        pattern=r"^[A-Za-z0-9._-]*$",
        description="The schema of a request that names none.",
    )
    max_tokens: int = Field(default=2048, ge=16, description="The longest reply, in tokens.")
    context_tokens: int = Field(
        default=0,
        ge=0,
        description="The model's context. 0 asks the server, and takes 4096 if it does not say.",
    )
    constrain: bool = Field(
        default=True, description="Ask the server to hold the reply to the schema."
    )
    check: bool = Field(
        default=True, description="Validate each reply, and ask once more if it is invalid."
    )
    timeout_s: float = Field(default=300, gt=0, description="Seconds to wait for one reply.")
