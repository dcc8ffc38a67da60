import json

import pytest
from PIL import Image

from podbake.cli.main import run
from tests.support import CASES, free_port, podbake
from tests.support.model_server import DEEPSEEK, ModelServer
from tests.support.pod import DOCUMENTS, TRUTH, pod_in_thread, repeated_pdf, words
from tests.support.scans import photograph, smudged

pytestmark = pytest.mark.slow
ATTO = DOCUMENTS / "same_stem" / "atto.pdf"


@pytest.fixture
def ocr(tmp_path):
    def run(*arguments, stdin=None, **env):
        return podbake("ocr", *arguments, env={"PODBAKE_DATA": tmp_path, **env}, stdin=stdin)

    return run


def test_text_keeps_its_accents_under_any_locale(ocr):
    with (DOCUMENTS / "clean_scan.pdf").open("rb") as scan:
        result = ocr("-", "--lang", "it", stdin=scan, LC_ALL="C", PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stderr, words(result.stdout)) == (0, "", words(TRUTH))


def test_pod_gives_the_same_text_and_fields_as_this_host(ocr, tmp_path):
    schema = tmp_path / "atto.json"
    schema.write_text('{"ordinale": "string|null"}')
    with ModelServer("text", reply=lambda body: '{"ordinale": "primo"}') as model:
        here = ocr(ATTO, "--json", "--schema", schema, PODBAKE_EXTRACT_URL=model.url)
        with pod_in_thread(tmp_path, {"api_token": "secret", "extract.url": model.url}) as pod:
            arguments = (ATTO, "--json", "--schema", schema, "--pod", pod.url)
            there, refused = ocr(*arguments, PODBAKE_API_TOKEN="secret"), ocr(*arguments)
    assert here.returncode == 0, here.stderr
    document = json.loads(here.stdout)
    assert document["text"] == "Questo è il primo atto."
    assert document["structured"]["fields"] == {"ordinale": "primo"}
    assert json.loads(there.stdout) == document
    assert (refused.returncode, "PODBAKE_API_TOKEN" in refused.stderr) == (2, True)


def test_chosen_pages_as_markdown_with_their_warnings(capsys, tmp_path, monkeypatch):
    (tmp_path / "five.pdf").write_bytes(repeated_pdf("same_stem/atto.pdf", 5))
    with ModelServer(DEEPSEEK, reply=lambda body: "# Atto\n\n<b>" + " di legge" * 90) as model:
        monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
        monkeypatch.setenv("PODBAKE_DEEPSEEK_SERVER_URL", model.url)
        options = "--engine deepseek --dpi 72 --pages 2,4 --markdown"
        assert run(["ocr", str(tmp_path / "five.pdf"), *options.split()]) == 0
    out, err = capsys.readouterr()
    page = "# Atto\n\n\\<b> di legge\n"
    assert out == f"{page}<!-- page:4 -->\n<--- Page Split --->\n{page}"
    assert err.splitlines() == [
        f"warning: Page {n}: The model repeated itself, so text may be missing." for n in (2, 4)
    ]


def test_lost_characters_are_warned_of(capsys, tmp_path, monkeypatch):
    with ModelServer(DEEPSEEK, reply=lambda body: "La citt\ufffd") as model:
        monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
        monkeypatch.setenv("PODBAKE_DEEPSEEK_SERVER_URL", model.url)
        assert run(["ocr", str(ATTO), "--engine", "deepseek", "--dpi", "72"]) == 0
    assert "warning: Page 1: U+FFFD stands for 1 character" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--pages 0-2", '"0-2" is no selection of pages'),
        ("--pages 2", "atto.pdf: Pages 2 were asked for, but the document ends at page 1"),
        ("--text-layer no", "Use auto or off"),
        ("--markdown --schema invoice", "Add --json"),
    ],
)
def test_a_bad_option_is_refused(capsys, tmp_path, monkeypatch, options, said):
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
    assert run(["ocr", str(ATTO), *options.split()]) == 2
    assert said in capsys.readouterr().err


def test_unread_page_is_named_after_the_text_of_the_others(ocr, tmp_path):
    text = Image.open(DOCUMENTS / "faint_line.png")
    text.save(tmp_path / "three.tif", save_all=True, append_images=[smudged(), photograph()])
    result = ocr(tmp_path / "three.tif")
    assert (result.returncode, words(result.stdout)) == (1, "Visto, si dà atto della conformità.")
    assert "1 of 3 pages were not read\n  page 2: The page has ink" in result.stderr
    assert "note: Page 3: The page has no text" in result.stderr


def test_the_text_layer_can_be_turned_off(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
    for mode, source in (("auto", "text_layer"), ("off", "ocr")):
        file = CASES / "scans/digital_codes.pdf"
        assert run(["ocr", str(file), "--json", "--text-layer", mode]) == 0
        assert json.loads(capsys.readouterr().out)["pages"][0]["source"] == source


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([DOCUMENTS / "user_password.pdf"], 2, "user_password.pdf: The PDF needs a password"),
        (["nothing.pdf"], 2, "nothing.pdf: No such file"),
        ([DOCUMENTS], 2, "podbake batch"),
        ([ATTO, "--pod", "127.0.0.1"], 2, "not a pod's address"),
        ([ATTO, "--pod", f"http://127.0.0.1:{free_port()}"], 1, "did not answer"),
    ],
    ids=["password", "missing", "folder", "address", "no pod"],
)
def test_failure_is_one_clear_message(ocr, arguments, status, said):
    result = ocr(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert result.stderr.startswith("error: ")
    assert said in result.stderr
