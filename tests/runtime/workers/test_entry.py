"""Workers in a venv that holds nothing of podbake, nor any of its dependencies."""

import asyncio
import venv

import pytest

from podbake.runtime.engines.base import WorkerSpec
from podbake.runtime.engines.worker import Worker, probe_bitmap
from podbake.runtime.errors import BadRequest, PageFailed, Unavailable
from tests.support.text_model import TextModel

# Written against the first release's names.
RELEASED = """
import asyncio
from podbake.runtime.quality import find_cutoff
from podbake.runtime.workers.bodies import json_body
from podbake.runtime.workers.chat import Chat, Mend, Reply, Server
from podbake.runtime.workers.protocol import LENGTHS, Job, Json, Model, WorkerError, frame_head

class load:
    info = {}
    def __init__(self, config): pass
    def read(self, job):
        if "kind" in job.options:
            raise WorkerError("It failed", "Mend it.", job.options["kind"])
        server = Server(job.options["url"], "here", job.options["model"], {}, False)
        body = {"messages": [{"role": "user", "content": "?"}], "max_tokens": 9}
        try:
            return {"text": asyncio.run(Chat().complete(server, body, 0)).text}
        except WorkerError as error:
            return {"kind": error.kind}
"""


def read(folder, options, venv=None):
    (folder / "old.py").write_text(RELEASED)

    async def run():
        worker = await Worker.start(
            WorkerSpec("old", str(folder / "old.py"), venv=venv, probe=None)
        )
        try:
            return await worker.result(worker.submit(probe_bitmap(), options))
        finally:
            await worker.stop()

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("kind", "error"), [("page", PageFailed), ("request", BadRequest), ("unavailable", Unavailable)]
)
def test_a_released_worker_runs_in_an_empty_venv_and_its_errors_come_back(tmp_path, kind, error):
    venv.create(tmp_path / "venv", symlinks=True)
    with pytest.raises(error) as raised:
        read(tmp_path, {"kind": kind}, tmp_path / "venv")
    assert raised.value.detail == "It failed. Mend it."


def test_a_released_worker_asks_a_model_server(tmp_path):
    with TextModel() as model:
        model.reply = lambda body: "Testo."
        assert read(tmp_path, {"url": model.url, "model": "text-model"}) == {"text": "Testo."}
        assert read(tmp_path, {"url": model.url, "model": "other"}) == {"kind": "unavailable"}
