"""Real vLLM and weights. They ask for no card, so PODBAKE_VLLM_VENV may name a CPU build."""

import os
import signal

import pypdfium2 as pdfium
import pytest

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.blocks import html_to_text
from podbake.runtime.processes import group_members
from tests.runtime.gpu.real import errors, read, require_venvs, running, server_pid
from tests.support.granite import INVOICE, INVOICE_CELLS

pytestmark = [pytest.mark.gpu, pytest.mark.anyio, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="class")
async def engines():
    require_venvs("vllm")
    async with running() as started:
        yield started


class TestGranite:
    async def test_it_reads_every_cell_of_a_table(self, engines):
        engine = engines.get("granite")
        with pdfium.PdfDocument(INVOICE) as document:
            bitmap = document[0].render(engine.dpi / 72).to_pil().convert("L")
        [table] = (await engine.read(bitmap, 0, PageOptions())).tables
        assert [row.split("\t") for row in html_to_text(table.html).split("\n")] == INVOICE_CELLS

    async def test_it_resumes_a_cut_reply_and_keeps_the_accents(self, engines):
        page = await read(engines, "granite", max_tokens=150, max_continuations=16)
        assert page.meta["model_attempts"]["resumed"] and not page.warnings
        assert errors(page) < 0.03 and "Niccolò" in page.text

    async def test_a_killed_server_leaves_no_process_and_returns(self, engines):
        async with engines.servers.use(engines.servers.spec_for(engines.settings.granite.model)):
            os.kill(pid := server_pid(engines, "granite"), signal.SIGKILL)
        assert errors(await read(engines, "granite", repair=True)) < 0.03
        assert group_members(pid) == []


class TestSurya:
    @pytest.fixture(autouse=True)
    def client(self):
        require_venvs("surya")

    async def test_it_reads_italian_with_accents_that_need_no_repair(self, engines):
        page = await read(engines, "surya")
        assert errors(page) < 0.03 and "Niccolò" in page.text and "\ufffd" not in page.text
        assert 0 < page.lines[0].conf < 1 and "accents_repaired" not in page.meta

    async def test_it_resumes_a_cut_reply(self, engines):
        page = await read(engines, "surya", max_tokens=150, max_continuations=16)
        assert page.meta["model_attempts"]["resumed"] and errors(page) < 0.03

    async def test_it_reads_by_blocks(self, engines):
        assert errors(await read(engines, "surya", repair=True)) < 0.05


class TestDeepseek:
    async def test_it_reads_with_both_prompts(self, engines):
        page = await read(engines, "deepseek")
        assert errors(page) < 0.05 and page.lines[0].bbox != (0, 0, page.width, page.height)
        assert errors(await read(engines, "deepseek", repair=True)) < 0.05
