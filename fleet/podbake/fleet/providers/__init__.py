"""The places that rent out pods. A provider is one module, and one line here."""

import importlib

from podbake.core.errors import InputError
from podbake.fleet.providers.base import Provider
from podbake.fleet.spec import FleetSpec

_PROVIDERS = {
    "docker": "DockerProvider",
    "runpod": "RunPodProvider",
}


def open_provider(spec: FleetSpec) -> Provider:
    if spec.provider not in _PROVIDERS:
        raise InputError(
            f'--provider: no provider is called "{spec.provider}"',
            f"Use {' or '.join(_PROVIDERS)}. For Kubernetes, apply the manifests in deploy/.",
        )
    module = importlib.import_module(f"{__name__}.{spec.provider}")
    provider: Provider = getattr(module, _PROVIDERS[spec.provider])(spec)
    return provider
