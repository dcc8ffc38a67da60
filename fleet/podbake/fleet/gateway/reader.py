"""Reading a document on a fleet, in whichever mode its pods' manifest calls for."""

from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from podbake.fleet.balancer import Balancer, no_pod
from podbake.fleet.gateway.chat import ChatRelay
from podbake.fleet.gateway.local import LocalPipeline
from podbake.fleet.state import Declaration, Mode, Pod
from podbake.runtime.client import PodClient
from podbake.runtime.errors import OcrError, PageFailed, TimedOut, Unauthorised
from podbake.runtime.outcomes import PageOutcome, ReadOptions, assemble, selected_pages
from podbake.runtime.pages import Rasteriser, Source, as_file
from podbake.runtime.reader import OnPage, read_in_lanes
from podbake.runtime.results import Document
from podbake.runtime.settings import Settings, SettingsStore


class FleetReader:
    """With `poll`, pages are submitted and polled for, as a proxy before the pods demands."""

    def __init__(
        self,
        settings: SettingsStore,
        declared: Declaration,
        balancer: Balancer,
        http: httpx.AsyncClient,
        *,
        poll: bool = False,
    ) -> None:
        self.balancer, self.chat = balancer, ChatRelay(balancer, http, declared.token)
        self._settings, self._declared, self._http, self._poll = settings, declared, http, poll
        self._rasteriser = Rasteriser(settings.current)
        self._local: LocalPipeline | None = None
        settings.subscribe(self._reload)

    async def close(self) -> None:
        self._rasteriser.close()
        if self._local:
            await self._local.close()

    async def count_pages(self, source: Source) -> int:
        return await self._rasteriser.count(source)

    async def engines(self) -> dict[str, Any]:
        pod = next(iter(self.balancer.pods.values()), None)
        if pod is None:
            raise no_pod()
        if pod.mode is Mode.MODEL:
            return self._pipeline().engines.describe()
        return await self._client(pod).engines()

    async def read(
        self, source: Source, options: ReadOptions, on_page: OnPage | None = None
    ) -> Document:
        options = _with_defaults(options, self._settings.current)
        with as_file(source) as path:
            indices = selected_pages(options.pages, await self.count_pages(path))
            with self.balancer.expecting(len(indices)) as one_fewer:

                def finished(outcome: PageOutcome) -> None:
                    one_fewer()
                    if on_page:
                        on_page(outcome)

                # Pods that get traffic all have the same pins, so any one tells the mode.
                if (await self.balancer.any_pod()).mode is Mode.MODEL:
                    return await self._pipeline().reader.read(path, options, finished)
                return await self._spread(path, indices, options, finished)

    async def _spread(
        self, path: Path, indices: list[int], options: ReadOptions, finished: OnPage
    ) -> Document:
        outcomes: list[PageOutcome] = []
        engine, lang = options.engine or "", options.lang

        async def read(index: int) -> PageOutcome:
            nonlocal engine, lang
            try:
                outcome, reply = await self.balancer.run(partial(self._send, path, index, options))
            except (PageFailed, TimedOut) as error:
                return PageOutcome.failed(index, error.detail)
            engine, lang = reply.engine, lang or reply.lang
            return outcome

        # One lane more than the pods take, so that a full fleet shows as a queue.
        async with aclosing(read_in_lanes(read, indices, self.balancer.capacity + 1)) as pages:
            async for outcome in pages:
                outcomes.append(outcome)
                finished(outcome)
        return assemble(engine, outcomes, lang)

    async def _send(
        self, path: Path, index: int, options: ReadOptions, pod: Pod
    ) -> tuple[PageOutcome, Document]:
        # Split only once a pod is free, so that a long queue holds no pages in memory.
        try:
            async with self._rasteriser.split_off(path, index) as content:
                return await self._client(pod).read_page(content, index, options, poll=self._poll)
        except Unauthorised as error:
            raise OcrError(f"{pod.name} refuses the fleet's token") from error

    def _client(self, pod: Pod) -> PodClient:
        return PodClient(pod.url, self._declared.token, http=self._http)

    def _pipeline(self) -> LocalPipeline:
        if self._local is None:
            self._local = LocalPipeline(self._settings.current, self._declared.spec.env, self.chat)
        return self._local

    async def _reload(self, settings: Settings) -> None:
        self._rasteriser.reload(settings)
        if self._local:
            await self._local.reload(settings)


def _with_defaults(options: ReadOptions, settings: Settings) -> ReadOptions:
    """What is set on the gateway wins over the pods' settings; what is not is left to them."""
    engine = settings.default_engine if "default_engine" in settings.model_fields_set else None
    detect = settings.detect.mode if "mode" in settings.detect.model_fields_set else None
    text_layer = settings.text_layer if "text_layer" in settings.model_fields_set else None
    return replace(
        options,
        engine=options.engine or engine,
        dpi=options.dpi or settings.dpi,
        detect=options.detect or detect,
        lang=options.lang or settings.lang,
        text_layer=options.text_layer or text_layer,
    )
