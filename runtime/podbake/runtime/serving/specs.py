"""What to serve and how: from settings to a command line."""

import json
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from podbake.runtime.gpu.cards import Card
from podbake.runtime.settings import Settings
from podbake.runtime.settings.engines import ServedModelSettings

# Without nvcc, FlashInfer's sampler crashes the start.
ENVIRONMENT_DEFAULTS = {
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_TRITON = "TRITON_ATTN"
ORIGIN_FILE = ".pulled-from"  # names the model, inside its folder so that it goes when that does


@dataclass(frozen=True)
class ModelSpec:
    model: str  # a name on the hub, or a folder
    name: str  # what requests call it; empty for whatever an external server lists first
    gpu_share: float = 0.0
    arguments: tuple[str, ...] = ()
    url: str = ""  # of an external server
    key: str = field(default="", repr=False)
    dtype_before_ampere: str = "float16"


def spec_for(settings: Settings, model: str, url: str = "", key: str = "") -> ModelSpec:
    """One model has one spec, whoever asks for it, so that they share its server."""
    vllm = settings.vllm
    is_default = model == vllm.model
    name = (is_default and vllm.served_name) or model
    if url:
        return ModelSpec(model, model, url=url, key=key)
    if is_default and vllm.server_url:
        return ModelSpec(model, name, url=vllm.server_url, key=vllm.api_key)
    share, arguments, dtype = vllm.gpu_share, list[str](), ModelSpec.dtype_before_ampere
    for engine in settings.served():
        if model == engine.model:
            share, dtype = engine.gpu_share, engine.kind.dtype_before_ampere
            arguments = [*engine.kind.server_arguments, "--max-num-seqs", str(engine.lanes)]
            arguments += shlex.split(engine.server_args)
    if is_default:
        if vllm.max_model_len:
            arguments += ["--max-model-len", str(vllm.max_model_len)]
        arguments += shlex.split(vllm.server_args)
    return ModelSpec(model, name, share, tuple(arguments), dtype_before_ampere=dtype)


def engine_spec(settings: Settings, engine: ServedModelSettings) -> ModelSpec:
    return spec_for(settings, engine.model, engine.server_url, engine.api_key)


def offered_specs(settings: Settings) -> list[ModelSpec]:
    """What /v1/chat/completions serves, the default first."""
    specs = []
    if settings.vllm.model or settings.vllm.server_url:
        specs.append(spec_for(settings, settings.vllm.model))
    specs += [engine_spec(settings, engine) for engine in settings.served() if engine.offered]
    return list(dict.fromkeys(specs))


def is_folder(model: str) -> bool:
    return model.startswith(("/", ".", "~"))


def weights_folder(model: str, data: Path) -> Path:
    """Where a model's files are looked for before its hub is asked."""
    if is_folder(model):
        return Path(model).expanduser().absolute()
    usual = data / "models" / model.rpartition("/")[2]
    with_owner = data / "models" / model.replace("/", "--")
    return with_owner if os.path.isdir(with_owner) or _holds_another(usual, model) else usual


def _holds_another(folder: Path, model: str) -> bool:
    """A folder that was filled by hand names no model, and stands for any owner's."""
    try:
        origin = (folder / ORIGIN_FILE).read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # it names a model, which may be any
    return origin.strip().lower() != model.lower()


def weights_source(model: str, data: Path) -> str:
    folder = weights_folder(model, data)
    return str(folder) if is_folder(model) or folder.is_dir() else model


def command_line(
    program: list[str], spec: ModelSpec, weights: str, port: int, card: Card | None
) -> list[str]:
    if any("{port}" in word for word in program):
        return [
            word.replace("{port}", str(port))
            .replace("{name}", spec.name)
            .replace("{model}", weights)
            for word in program
        ]
    # vLLM takes the last of a repeated flag: the user's may tune it, but not move it.
    return [
        *program,
        weights,
        *("--gpu-memory-utilization", f"{spec.gpu_share:g}"),
        *_arguments_for(spec, card.capability if card else None),
        *("--served-model-name", spec.name, "--host", "127.0.0.1", "--port", str(port)),
    ]


def _arguments_for(spec: ModelSpec, capability: tuple[int, int] | None) -> list[str]:
    """The spec's own, after those that keep vLLM to what this card and the image can run.

    FlashInfer compiles its kernels with nvcc, which an image lacks; Triton needs only gcc.
    """
    own = list(spec.arguments)
    if capability is None:
        return own
    if capability < (8, 0):
        return ["--dtype", spec.dtype_before_ampere, *own]
    # On Hopper and Blackwell it picks FlashInfer for the linear attention of models like Surya 2.
    chosen = ["--gdn-prefill-backend", "triton"] if capability[0] in (9, 10) else []
    # On 10.x it does so for all attention. It refuses to be told the backend in two ways.
    if capability[0] == 10 and not any(word.startswith(("--attention", "-ac")) for word in own):
        chosen += ["--attention-backend", _TRITON]
        for index, flag in enumerate(own[:-1]):
            if flag == "--speculative-config":  # a draft model does not inherit the backend
                with suppress(ValueError, TypeError):  # vLLM names what is wrong with it
                    draft = {"attention_backend": _TRITON} | json.loads(own[index + 1])
                    own[index + 1] = json.dumps(draft)
    return [*chosen, *own]
