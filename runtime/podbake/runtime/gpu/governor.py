"""Who is loaded on the card: room is made before a load, and never taken in mid-page."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from podbake.core.text import format_size
from podbake.runtime.errors import TimedOut, Unavailable
from podbake.runtime.gpu.cards import Card, own_card
from podbake.runtime.settings.sections import GpuSettings

_log = logging.getLogger(__name__)
# The driver takes a moment to hand back the memory of a process that has ended.
_SETTLE_POLLS = 5


@dataclass(eq=False)
class Tenant:
    """An engine's workers or a model server. With a `vram` of 0, it is not on the card."""

    name: str
    vram: int  # bytes; its owner may correct it at any time
    unload: Callable[[], Awaitable[None]]  # returns once every process of it is gone
    resident: bool = False
    leaving: bool = False
    last_used: float = 0.0
    evictions: int = 0
    waiting: int = 0
    pages: int = 0
    admission: "asyncio.Task[None] | None" = None

    @property
    def busy(self) -> bool:
        """Pages that waited for it to be admitted count, so that no load is wasted."""
        return self.pages > 0 or (self.waiting > 0 and not self.leaving)


class Governor:
    """Shares one card between tenants. Without a card, every call returns at once."""

    def __init__(
        self, settings: GpuSettings, read_card: Callable[[], Card | None] = own_card
    ) -> None:
        self.settings = settings  # replace it to reload
        self.card = read_card
        self._tenants: list[Tenant] = []
        self._turn = asyncio.Lock()
        self._page_ended = asyncio.Event()
        self._hot = False

    def register(self, name: str, vram: int, unload: Callable[[], Awaitable[None]]) -> Tenant:
        self._tenants.append(tenant := Tenant(name, vram, unload))
        return tenant

    def unregister(self, tenant: Tenant) -> None:
        tenant.resident = False
        with suppress(ValueError):
            self._tenants.remove(tenant)

    @asynccontextmanager
    async def hold(self, tenant: Tenant) -> AsyncIterator[None]:
        """Load the tenant, if need be, and read one page inside this block. Do not nest it."""
        if not tenant.vram or not self.settings.enabled or self.card() is None:
            yield
            return
        while self._too_hot():
            await asyncio.sleep(self.settings.poll_s)
        while not tenant.resident or tenant.leaving:
            await self._await_admission(tenant)
        tenant.pages += 1
        try:
            yield
        finally:
            tenant.pages -= 1
            tenant.last_used = time.monotonic()
            self._page_ended.set()

    async def release(self, needed: int | None = None) -> dict[str, Any]:
        """Evict until `needed` bytes are free for another workload; with None, evict all."""
        async with self._turn:
            evicted = await self._make_room(needed)
        room = self._room()
        return {"evicted": evicted, "free": room, "satisfied": room >= (needed or 0)}

    def status(self) -> dict[str, Any]:
        card = self.card()
        shown = ("name", "vram", "resident", "pages", "evictions")
        on_card = [tenant for tenant in self._tenants if tenant.vram and card]
        tenants = [{key: getattr(tenant, key) for key in shown} for tenant in on_card]
        return {"card": card and asdict(card), "hot": self._too_hot(), "tenants": tenants}

    async def _await_admission(self, tenant: Tenant) -> None:
        """All of a tenant's waiting pages enter together, or two tenants would swap every page."""
        if tenant.admission is None or tenant.admission.done():
            tenant.admission = asyncio.create_task(self._admit(tenant))
            tenant.admission.add_done_callback(lambda task: task.cancelled() or task.exception())
        tenant.waiting += 1
        try:
            await asyncio.shield(tenant.admission)
        finally:
            tenant.waiting -= 1

    async def _admit(self, tenant: Tenant) -> None:
        async with self._turn:
            card = self.card()
            if card and tenant.waiting and not tenant.resident:
                needed = tenant.vram + round(self.settings.reserve_gb * 1e9)
                if needed <= card.total:
                    await self._make_room(needed)
                if self._room() < needed:
                    raise Unavailable(
                        f"{tenant.name} needs {format_size(needed)} of GPU memory, and "
                        f"{card.name} has {format_size(self._room())} free "
                        f"of {format_size(card.total)}",
                        "Stop what else uses the card, or lower this engine's instances or share.",
                    )
            tenant.resident = tenant.resident or tenant.waiting > 0

    def _room(self) -> int:
        """Declared sizes cover tenants that are still loading; the reading covers strangers."""
        card = self.card()
        if card is None:
            return 0
        declared = sum(tenant.vram for tenant in self._tenants if tenant.resident)
        return max(0, min(card.free, card.total - declared))

    async def _make_room(self, needed: int | None) -> list[str]:
        evicted: list[str] = []
        while needed is None or self._room() < needed:
            residents = [tenant for tenant in self._tenants if tenant.resident and tenant.vram]
            if not residents:
                break
            victim = min(residents, key=lambda tenant: (tenant.busy, tenant.last_used))
            before = self.card()
            await self._evict(victim)
            evicted.append(victim.name)
            for _ in range(_SETTLE_POLLS):
                now = self.card()
                if not (before and now) or now.free > before.free or self._room() >= (needed or 0):
                    break
                await asyncio.sleep(self.settings.poll_s)
        return evicted

    async def _evict(self, tenant: Tenant) -> None:
        while tenant.waiting and tenant.admission and tenant.admission.done():
            await asyncio.sleep(0)  # just admitted: its pages are about to take hold
        tenant.leaving = True
        try:
            await self._drain(tenant)
            _log.info("Evicting %s from the GPU (%s)", tenant.name, format_size(tenant.vram))
            tenant.resident = False
            tenant.evictions += 1
            await tenant.unload()
        finally:
            tenant.leaving = False

    async def _drain(self, tenant: Tenant) -> None:
        try:
            async with asyncio.timeout(self.settings.drain_timeout_s):
                while tenant.pages:
                    self._page_ended.clear()
                    await self._page_ended.wait()
        except TimeoutError:
            raise TimedOut(
                f"{tenant.name} holds GPU memory that is needed, and is still reading after "
                f"{self.settings.drain_timeout_s:g} s",
                "Try again, or raise PODBAKE_GPU_DRAIN_TIMEOUT_S.",
            ) from None

    def _too_hot(self) -> bool:
        card = self.card()
        if card is None or card.temperature_c is None:
            self._hot = False
        elif self._hot:
            self._hot = card.temperature_c > self.settings.resume_at_c
        elif card.temperature_c >= self.settings.pause_at_c:
            self._hot = True
            _log.warning("%s is at %d C: pages wait until it cools", card.name, card.temperature_c)
        return self._hot
