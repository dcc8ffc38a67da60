"""A fleet belongs to one Docker engine or one account.

Elsewhere its pods are not listed, and would be taken for gone while they run and cost.
"""

import asyncio
import time

from podbake.core.errors import InputError
from podbake.fleet.probe import knows_token
from podbake.fleet.providers.base import Provider, bounded
from podbake.fleet.store import Store


def place_of(provider: Provider) -> str:
    """Its engine or account. A provider that names none is known only by its pods."""
    return getattr(provider, "place", "")


async def refuse_another_place(store: Store, provider: Provider) -> None:
    """Raise unless the fleet is where `provider` looks, or is free to move. Closes `provider`."""
    place = place_of(provider)
    try:
        fleet, recorded = store.fleet(), store.fact("place")
        if (recorded and recorded == place) or not (fleet.pods or fleet.live(time.time())):
            return
        prefix = fleet.declared.prefix
        # An engine has several addresses, and an account several keys; only ours lists our pods.
        if any(pod.name.startswith(prefix) for pod in await bounded(provider.pods(prefix))):
            return
    finally:
        await provider.close()
    # Version 0.1.0 recorded no place. There, a pod that answers unlisted proves it to be another.
    asking = (knows_token(pod, fleet.declared.token) for pod in fleet.pods if pod.url)
    if recorded or any(await asyncio.gather(*asking)):
        raise InputError(
            f"fleet {store.path.stem} is on {recorded or 'another engine or account'}, "
            f"and {place or 'this one'} has none of its pods",
            "Set DOCKER_HOST or RUNPOD_API_KEY as it was for `up`. If that engine or key is gone "
            f"for good, see that no pod named {prefix}* is left, and delete {store.path}.",
        )
