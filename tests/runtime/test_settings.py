import asyncio
import json
import os
import shlex

import pytest

from podbake.core.errors import InputError
from podbake.runtime.errors import BadRequest
from podbake.runtime.settings import KINDS, Settings, SettingsStore, keys, load_settings
from podbake.runtime.settings.engines import ServedModelSettings
from podbake.runtime.settings.root import CODERAI_ALIASES, EDITABLE, SECTIONS


@pytest.fixture
def env(monkeypatch, tmp_path):
    """env(toml=..., NAME=value): the settings that these give."""
    for name in [name for name in os.environ if name.startswith(("PODBAKE_", "CODERAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))

    def load(toml=None, **variables):
        if toml:
            (tmp_path / "pod.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
            variables["PODBAKE_CONFIG"] = str(tmp_path / "pod.toml")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return load_settings()

    return load


def test_each_source_wins_over_the_one_before(env):
    assert env("dpi = 100").dpi == 100
    assert env(CODERAI_OCR_DPI="110").dpi == 110
    assert env(PODBAKE_DPI="120").dpi == 120
    asyncio.run(SettingsStore().update({"dpi": 130}))
    assert env().dpi == 130
    assert load_settings({"dpi": 140}).dpi == 140
    assert asyncio.run(SettingsStore().update({"dpi": None})).dpi == 120


@pytest.mark.parametrize(
    ("baked", "tesseract", "default"),
    [
        ("paddle", False, "paddle"),
        ("doctr", False, "doctr"),
        ("paddle surya doctr", False, "surya"),
        ("paddle surya doctr", True, "tesseract"),
        ("vllm", False, "tesseract"),
    ],
)
def test_an_image_needs_no_setting_to_read_with_its_engine(
    monkeypatch, tmp_path, baked, tesseract, default
):
    for name in baked.split():
        (tmp_path / name).mkdir()
    if tesseract:
        (tmp_path / "tesseract").touch(0o755)
    monkeypatch.setattr("podbake.runtime.settings.root.VENVS_PATH", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert Settings().default_engine == default


def test_variables_as_people_and_orchestrators_write_them(env):
    settings = env(
        CODERAI_OCR_SURYA_ACCEPT_LICENSE="YES",
        CODERAI_OCR_DETECT_MODE=" Both ",
        CODERAI_OCR_FALLBACK_ENGINES="PaddleOCR, tesseract",
        CODERAI_SEED_MODELS='[{"path": "org/m", "model_type": "text"}]',
        CODERAI_VLLM_CONFIG='{"ctx": 9000}',
        CODERAI_SERVER_QUEUE_MAX_SIZE="6",
        CODERAI_SERVER_MAX_PARALLEL_REQUESTS="64",
        CODERAI_LOG_LEVEL="INFO",
        PODBAKE_VLLM_SERVER_ARGS="--a '1,2 3'",
        PODBAKE_API_TOKEN="secret\n",
        PODBAKE_DPI="",
        PODBAKE_PORT="tcp://192.0.2.1:8000",
    )
    assert (settings.surya.accept_license, settings.detect.mode) == (True, "both")
    assert settings.fallback_engines == ("paddle", "tesseract")
    assert (settings.vllm.model, settings.vllm.max_model_len) == ("org/m", 9000)
    assert shlex.split(settings.vllm.server_args) == ["--a", "1,2 3"]
    assert (settings.api_token, settings.dpi, settings.port) == ("secret", None, 8000)
    assert settings.max_queued_documents == 70
    assert "secret" not in repr(settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_as_an_editor_saves_it(env, encoding):
    settings = env('Max-Pages = 3\r\n[Detect]\r\nmode = "LAYOUT"\r\n'.encode(encoding))
    assert (settings.max_pages, settings.detect.mode) == (3, "layout")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (
            {"toml": "[surya]\nlane = 3"},
            "pod.toml: surya.lane is not a setting Did you mean surya.lanes",
        ),
        ({"toml": "dpi = "}, "pod.toml:1"),
        ({"toml": "max_pages = -1"}, "pod.toml: max_pages must be at least 0"),
        ({"toml": 'default_engine = ""'}, "pod.toml: default_engine: There is no OCR engine"),
        (
            {"PODBAKE_FALLBACK_ENGINES": "doctr,padle"},
            "ENGINES: There is no OCR engine named 'padle'",
        ),
        ({"CODERAI_OCR_DPI": "high"}, "CODERAI_OCR_DPI must be a whole number"),
        ({"PODBAKE_DETECT_MODE": "on"}, "PODBAKE_DETECT_MODE must be 'off', 'layout'"),
        ({"PODBAKE_LANG": "../it"}, "PODBAKE_LANG must look like it or it+en"),
        ({"PODBAKE_ENABLED": "perhaps"}, "PODBAKE_ENABLED must be true or false"),
        ({"PODBAKE_DETECT_CONF": "7"}, "PODBAKE_DETECT_CONF must be at most 1 "),
        ({"PODBAKE_GPU_RESUME_AT_C": "99"}, "gpu cannot be used: resume_at_c must be below"),
    ],
)
def test_fault_is_named_where_it_was_written(env, given, said):
    with pytest.raises(InputError) as raised:
        env(**given)
    assert said in f"{raised.value.message} {raised.value.hint}"


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ({"format": 2, "values": {}}, "format 2"),
        ({"format": 1, "values": {"vllm.command": ["sh"]}}, "cannot be set there"),
        ([], "not a saved settings file"),
    ],
)
def test_saved_file_is_checked(env, tmp_path, saved, said):
    (tmp_path / "settings.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match=said):
        env()


@pytest.mark.parametrize(
    ("variable", "hint"),
    [
        ("PODBAKE_SURYA_DPI", "surya.dpi: The resolution that PDFs are rendered at."),
        ("PODBAKE_PORT", "port: The port to listen on."),
    ],
)
def test_a_hint_ends_in_one_full_stop(env, variable, hint):
    with pytest.raises(InputError) as raised:
        env(**{variable: "many"})
    assert raised.value.hint == hint


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_an_engines_record_agrees_with_its_settings(kind):
    section = Settings().section(kind.name)
    assert section.kind is kind and type(section) is SECTIONS[kind.name]
    assert kind.served == isinstance(section, ServedModelSettings)
    assert kind.venv == (kind.name if hasattr(section, "auto_build") else None)
    assert bool(kind.package) == bool(kind.venv or kind.library)


def test_refused_change_saves_nothing_and_tells_nobody(env, tmp_path):
    store, told = SettingsStore(), []

    async def listen(settings):
        told.append(settings.dpi)

    store.subscribe(listen)
    with pytest.raises(BadRequest, match=r"detect\.conf"):
        asyncio.run(store.update({"dpi": 150, "detect.conf": 7}))
    with pytest.raises(BadRequest, match="tessaract"):
        asyncio.run(store.update({"default_engine": "tessaract"}))
    assert (told, store.current.dpi, list(tmp_path.iterdir())) == ([], None, [])
    asyncio.run(store.update({"dpi": 150}))
    assert told == [150]


def test_tables_name_real_settings_and_nothing_editable_names_a_program():
    assert EDITABLE | set(CODERAI_ALIASES.values()) <= keys.fields().keys()
    assert len(set(map(keys.variable, keys.fields()))) == len(keys.fields())
    assert not [key for key in EDITABLE if key.endswith(("venv", "command", "args", "url", "path"))]
