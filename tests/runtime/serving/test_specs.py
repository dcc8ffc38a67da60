import json
from dataclasses import replace

import pytest

from podbake.core.errors import InputError
from podbake.runtime.serving.specs import command_line, offered_specs, spec_for
from podbake.runtime.settings import Settings, load_settings
from tests.support.cards import CARD
from tests.support.model_server import DEEPSEEK, GRANITE, SURYA


def command(settings, model, card=CARD):
    return command_line(["vllm", "serve"], spec_for(settings, model), model, 81, card)


def last(words, flag):
    return words[len(words) - words[::-1].index(flag)]


def test_each_model_gets_its_own_flags():
    surya, deepseek, text = (command(Settings(), model) for model in (SURYA, DEEPSEEK, "org/text"))
    assert "--speculative-config" in surya and "--logits-processors" not in surya
    tuned = command(Settings(surya={"gpu_share": 0.45, "lanes": 7}), SURYA)
    assert (last(tuned, "--gpu-memory-utilization"), last(tuned, "--max-num-seqs")) == ("0.45", "7")
    # vLLM refuses a logits processor together with speculative decoding.
    assert "--logits-processors" in deepseek and "--speculative-config" not in deepseek
    assert text == [
        *("vllm", "serve", "org/text", "--gpu-memory-utilization", "0.85"),
        *("--served-model-name", "org/text", "--host", "127.0.0.1", "--port", "81"),
    ]


def on(capability, model=SURYA, **settings):
    return command(Settings(**settings), model, replace(CARD, capability=capability))


def test_a_card_without_bfloat16_gets_a_type_that_the_model_works_in():
    assert last(on((7, 5)), "--dtype") == "float16"
    assert last(on((7, 5), GRANITE), "--dtype") == "float32"
    assert "--dtype" not in on((8, 0), GRANITE)


@pytest.mark.parametrize("capability", [(8, 6), (9, 0), (10, 0), (10, 3), (12, 0)])
def test_flashinfer_is_avoided_wherever_vllm_would_pick_it(capability):
    words, major = on(capability), capability[0]
    draft = json.loads(last(words, "--speculative-config"))
    assert ("--gdn-prefill-backend" in words) == (major in (9, 10))
    assert ("--attention-backend" in words) == ("attention_backend" in draft) == (major == 10)
    if major == 10:
        assert last(words, "--attention-backend") == draft["attention_backend"] == "TRITON_ATTN"
        assert draft["method"] == "mtp"


def test_a_backend_that_the_user_chose_is_the_only_one_named():
    words = on((10, 0), surya={"server_args": "--attention-config.backend FLASH_ATTN"})
    assert "TRITON_ATTN" not in " ".join(words)


def test_arguments_tune_a_server_but_leave_it_on_loopback():
    settings = Settings(surya={"server_args": "--max-model-len 9000 --host 0.0.0.0"})
    assert last(command(settings, SURYA), "--max-model-len") == "9000"
    assert last(command(settings, SURYA), "--host") == "127.0.0.1"


def test_an_engine_and_the_chat_route_share_one_server():
    settings = Settings(vllm={"model": SURYA, "served_name": "ocr"}, surya={"accept_license": True})
    assert [(spec.model, spec.name) for spec in offered_specs(settings)] == [(SURYA, "ocr")]


def test_variables_are_read_as_people_write_them(monkeypatch, tmp_path):
    for name, value in {
        "PODBAKE_DATA": str(tmp_path),
        "PODBAKE_VLLM_SERVER_ARGS": """--limit-mm-per-prompt '{"image": 1, "video": 0}'""",
        "CODERAI_SEED_MODELS": '[{"path": "org/text", "model_type": "text"}]',
        "CODERAI_VLLM_CONFIG": '{"ctx": 4096}',
        "CODERAI_OCR_SURYA_ACCEPT_LICENSE": "yes",
        "CODERAI_OCR_SURYA_SERVER_URL": "http://127.0.0.1:81/",
    }.items():
        monkeypatch.setenv(name, value)
    text, surya = offered_specs(load_settings())
    limit = ("--limit-mm-per-prompt", '{"image": 1, "video": 0}')
    assert (text.model, text.arguments) == ("org/text", ("--max-model-len", "4096", *limit))
    assert surya.url == "http://127.0.0.1:81/v1"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("CODERAI_SEED_MODELS", "[oops", "CODERAI_SEED_MODELS"),
        ("CODERAI_SEED_MODELS", '["org/text"]', "names no model"),
        ("CODERAI_VLLM_CONFIG", "[]", "CODERAI_VLLM_CONFIG"),
        ("PODBAKE_SURYA_SERVER_URL", "host:81", "PODBAKE_SURYA_SERVER_URL.*http://"),
        ("PODBAKE_VLLM_COMMAND", "serve 'open", "PODBAKE_VLLM_COMMAND.*quotation"),
        ("PODBAKE_GPU_RESUME_AT_C", "95", "below pause_at_c"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, tmp_path, name, value, said):
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=said):
        load_settings()
