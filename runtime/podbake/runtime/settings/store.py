"""The settings of a running pod."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from podbake.core.errors import InputError
from podbake.runtime.errors import BadRequest, OcrError
from podbake.runtime.settings import keys
from podbake.runtime.settings.loading import load_settings, read_saved, saved_caveat, write_saved
from podbake.runtime.settings.root import EDITABLE, Settings

Subscriber = Callable[[Settings], Awaitable[None]]


class SettingsStore:
    def __init__(
        self, overrides: Mapping[str, Any] | None = None, defaults: Mapping[str, Any] | None = None
    ) -> None:
        self._load = partial(load_settings, overrides, defaults=defaults)
        self._subscribers: list[Subscriber] = []
        self._changing = asyncio.Lock()
        self.current = self._load()
        self.saved = read_saved(self.current.data)

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.append(subscriber)

    def advised(self, complaint: str) -> str:
        """With a caveat wherever it advises a variable that a saved value would win over."""
        return complaint + saved_caveat(complaint, self.saved, "in the console, under Engines")

    async def update(self, changes: Mapping[str, Any]) -> Settings:
        """Change editable settings for good; None forgets an earlier change."""
        flat = keys.flatten(changes)
        if refused := sorted(flat.keys() - EDITABLE):
            raise BadRequest(
                f"{refused[0][:80]} cannot be changed through the API",
                "GET /v1/settings lists those that can; the others are set at start-up.",
            )
        async with self._changing:
            data = self.current.data
            try:
                saved = {k: v for k, v in (read_saved(data) | flat).items() if v is not None}
                settings = self._load(saved=saved)
                write_saved(data, saved)
                self.saved = saved
            except InputError as error:
                raise BadRequest(error.message, error.hint) from error
            except OSError as error:
                raise OcrError(
                    f"Settings cannot be saved in {data}: {error.strerror}",
                    "Set PODBAKE_DATA to a writable folder with free space.",
                ) from error
            return await self._apply(settings)

    async def reload(self) -> Settings:
        """Read the files again. A fault in them leaves the settings as they are."""
        async with self._changing:
            try:
                settings = self._load()
                self.saved = read_saved(settings.data)
            except InputError as error:
                raise BadRequest(error.message, error.hint) from error
            return await self._apply(settings)

    async def _apply(self, settings: Settings) -> Settings:
        if settings != self.current:
            self.current = settings
            for subscriber in self._subscribers:
                await subscriber(settings)
        return settings
