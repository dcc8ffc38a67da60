"""Declaring a fleet, changing the declaration, and withdrawing it."""

import secrets
from dataclasses import replace

from podbake.core.errors import InputError
from podbake.core.manifest import ImageManifest
from podbake.fleet.spec import FleetSpec
from podbake.fleet.state import Backoff, Declaration, Fleet
from podbake.fleet.store import Store

# What a running controller reads once, when it starts.
_LAUNCH_OPTIONS = ("provider", "network", "gpu", "volume", "env", "option")
# vLLM batches 32 sequences on a 24 GB card; a CPU pod is kept busy by a few pages.
_PAGES_WITH_VLLM, _PAGES_WITHOUT = 32, 4


def standing_spec(store: Store) -> FleetSpec | None:
    """What the last `up` declared, unless `down` has come since."""
    if not store.is_declared() or store.declared().closing:
        return None
    return store.declared().spec


def declare(
    store: Store, name: str, spec: FleetSpec, image: str, manifest: ImageManifest, now: float
) -> None:
    pages = spec.pages_per_pod or (_PAGES_WITH_VLLM if "vllm" in manifest.venvs else _PAGES_WITHOUT)
    prefix = f"podbake-{name}-{secrets.token_hex(4)}-"
    declared = Declaration(spec, prefix, secrets.token_urlsafe(32), image, pages)
    with store.transaction():
        if store.is_declared():
            before = store.fleet()
            _refuse_conflict(name, before, declared, now)
            declared = replace(declared, prefix=before.declared.prefix, token=before.declared.token)
            if before.declared.closing and not before.pods:
                store.set_fact("spent", 0.0)
                store.set_fact("faults", [])
        store.set_declared(declared)
        store.set_fact("manifest", manifest.model_dump_json())
        store.set_fact("last_page", now)
        store.set_backoff(Backoff())
    store.flush()


def _refuse_conflict(name: str, before: Fleet, after: Declaration, now: float) -> None:
    old, new = before.declared.spec, after.spec
    if before.pods and old.provider != new.provider:
        raise InputError(
            f"fleet {name} still has {len(before.pods)} pods on {old.provider}",
            "Run `podbake fleet down` first, or give the new fleet another --name.",
        )
    changed = [option for option in _LAUNCH_OPTIONS if getattr(old, option) != getattr(new, option)]
    if before.declared.image != after.image:
        changed.insert(0, "image")
    if changed and before.live(now):
        raise InputError(
            f"a controller of fleet {name} is running with another --{changed[0]}",
            "Stop it first (its pods stay, and are adopted), or use another --name. "
            "One that was killed counts as running for 10 s more.",
        )


def withdraw(store: Store) -> None:
    """From now on every controller of this fleet terminates its pods, and then exits."""
    with store.transaction():
        fleet = store.fleet()
        # The environment may hold secrets, and no pod will need it again.
        spec = fleet.declared.spec.model_copy(update={"env": {}})
        store.set_declared(replace(fleet.declared, spec=spec, closing=True))
        for lease in fleet.leases:
            store.end_lease(lease.name)
    store.flush()
