"""Real weights, pulled onto a volume and read through a managed server that reaches no hub."""

import pytest

from podbake.runtime.engines.blocks import html_to_text
from tests.support import CASES, EXPECTED, podbake
from tests.support.granite import INVOICE, INVOICE_CELLS, generate_command, granite_models
from tests.support.pod import TRUTH, pod_in_thread, words

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    data = tmp_path_factory.mktemp("volume")
    (data / "models").symlink_to(granite_models())
    return data


@pytest.fixture(scope="module")
def command(engine_venv, tmp_path_factory):
    return generate_command(engine_venv("surya"), tmp_path_factory.mktemp("replies"))


@pytest.fixture(scope="module")
def read(volume, command):
    def read(path):
        reply = pod.ocr(path.read_bytes(), engine="granite")
        assert reply.status_code == 200, reply.text
        assert "warnings" not in reply.json()
        return reply.json()["pages"][0]

    with pod_in_thread(volume, {"vllm.command": command, "granite.page_timeout_s": 3600}) as pod:
        pod.timeout = 3600
        yield read


def test_the_italian_scan_is_exact(read):
    page = read(CASES / "documents" / "clean_scan.pdf")
    assert words(page["text"]) == words(TRUTH)
    x0, y0, x1, y1 = zip(*(line["bbox"] for line in page["lines"]), strict=True)
    width, height = page["width"], page["height"]
    box = min(x0) / width, min(y0) / height, max(x1) / width, max(y1) / height
    expected = EXPECTED["documents"]["clean_scan.pdf"]["text_box_fraction"]
    assert box == pytest.approx(expected, abs=0.02)


def test_every_cell_of_the_invoice_is_read(read):
    page = read(INVOICE)
    [table] = page["tables"]
    assert [row.split("\t") for row in html_to_text(table["html"]).split("\n")] == INVOICE_CELLS
    assert page["text"].startswith("Invoice 58") and page["text"].endswith("harbour office.")


def test_a_batch_writes_the_invoice_as_a_markdown_table(volume, command, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / INVOICE.name).write_bytes(INVOICE.read_bytes())
    env = {"PODBAKE_DATA": volume, "PODBAKE_VLLM_COMMAND": command}
    done = podbake("batch", tmp_path / "in", tmp_path / "out", "--engine", "granite", env=env)
    assert done.returncode == 0, done.stderr
    markdown = (tmp_path / "out/markdown/invoice_table.md").read_text(encoding="utf-8")
    head, *body = (f"| {' | '.join(row)} |" for row in INVOICE_CELLS)
    assert "\n".join([head, "| --- | --- | --- | --- |", *body]) in markdown
