"""no-weights, no-secrets and no-configs. Every secret here is made up."""

import io
import pickle
import random
import string
import struct
import zipfile

import pytest

from podbake.checks.scan.configs import config_kind
from podbake.checks.scan.secrets import SecretSearch, secret_in_setting
from podbake.checks.scan.weights import weights_format
from podbake.core.manifest import MANIFEST_PATH
from podbake.images.contents import CHUNK, Entry, read_manifest
from podbake.images.environment import environment_of
from podbake.resolver.loader import load_profile
from tests.checks.secret_samples import HARMLESS, LEAKS
from tests.support import CASES, EXPECTED, ROOT
from tests.support.handmade import BASE, SITE, Wheel, case_wheels, handmade, waiver
from tests.support.layers import hardlink, image_of, layer_of, tar_of

BODY = "Qk1hZGVVcA" * 6 + "Zm9v"
KEY = "-----BEGIN RSA PRIVATE " + f"KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----\n"
TOKEN = "hf_" + "MadeUp" * 5 + "abcd"
GENERATED = "q7Zr" + "K2vX9m" + "Tb4Lw8"
ONNX = b"\x08\x07\x12\x02me\x3a\x03abc\x42\x02\x10\x0b"
TORCH, SAFETENSORS = (
    case_wheels("weights")[0].files[name] for name in EXPECTED["wheels"]["weights"]["site_files"]
)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def weights_in(content, path="/data"):
    return weights_format(
        Entry(path, "file", 0, len(content)), content[:CHUNK], io.BytesIO(content)
    )


def secret_in(content, path=f"{SITE}/module.py"):
    content = content.encode() if isinstance(content, str) else content
    search = SecretSearch(path, content[:CHUNK])
    for start in range(0, len(content), CHUNK):
        search.feed(content[start : start + CHUNK])
    return search.found


WEIGHTS = {
    "PyTorch checkpoint": TORCH,
    "a PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "safetensors": SAFETENSORS,
    "ONNX": ONNX,
    "GGUF": b"GGUF\3\0\0\0" + bytes(20),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    "Paddle": bytes(16) + b"\x0a\0\0\0\x08\x05\x10\x10",
    "Paddle parameters": pickle.dumps({"StructuredToParameterName@@": {}}, 4),
    "Keras": zipped({"config.json": "{}", "model.weights.h5": ""}),
    "Tesseract": struct.pack("<i24q", 24, -1, 196, *[-1] * 22) + b"data",
    "archive": zipped({"inner/model.onnx": bytes(1_000_000)}),
    "an archive": tar_of({"det/inference.yml": "a: 1", "det/inference.pdiparams": "x" * 1_000_000}),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_weights_are_known_under_any_name(kind):
    assert kind in weights_in(WEIGHTS[kind], "/notes.txt")


def test_what_only_looks_like_weights_is_not():
    for content in (
        b"",
        b"import x\n" * 200_000,
        zipped({"a.py": ""}),
        tar_of({"a.py": "x", "empty.onnx": ""}),
        tar_of({"a.py": "x" * 2000})[:700],
        ONNX[:-1],
        b"PK\3\4",
        b"\x08",
    ):
        assert weights_in(content, "/model.pth") is None
    assert weights_in(bytes(2_000_000), "/table.bin") is None
    assert weights_in(bytes(2_000_000), "/MODEL.CKPT")


def test_a_large_zip_named_as_a_model_counts_whatever_it_holds():
    archive = zipped({"tensors/0": bytes(2_000_000)})
    assert weights_in(archive, "/model.pt") == "large binary data named as a model"
    assert weights_in(archive, "/tables.zip") is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: zipped({"model/data.pkl": bytes(2_000_000)})[:-200],
        lambda: tar_of({"a.txt": "x" * 2_000_000, "b.onnx": "x" * 1_000_000})[:1_500_000],
        lambda: tar_of({f"{number}.txt": "" for number in range(10_001)}),
    ],
    ids=["zip cut short", "tar cut short", "tar of too many files"],
)
def test_a_large_archive_that_cannot_be_listed_does_not_pass(make):
    assert "may hold a model" in weights_in(make(), "/download")


def test_the_shared_wheel_cases(bench):
    assert bench.findings("no-weights", case_wheels("weights")) == [
        "caseweights/model.pth is a PyTorch checkpoint",
        "caseweights/model.safetensors is a safetensors file",
    ]
    for check in ("no-weights", "no-secrets", "no-configs"):
        assert bench.findings(check, case_wheels("pth_text")) == []


def test_a_checkpoint_larger_than_a_chunk_is_found(bench):
    large = zipped({"m/data/0": bytes(2 * CHUNK), "m/data.pkl": ""})
    packed = tar_of({"notes": "x" * 2 * CHUNK, "model.onnx": "x" * CHUNK})
    assert bench.findings("no-weights", [Wheel("w", {"blob": large, "packed": packed})]) == [
        "blob is a PyTorch checkpoint",
        "packed is an archive that holds a model",
    ]


def test_a_hidden_file_is_still_shipped(bench):
    base = [
        *((CASES / name).read_bytes() for name in EXPECTED["layers"]["whiteouts"]["layers"]),
        BASE,
    ]
    hidden = "(hidden, but still shipped in layer 1)"
    assert bench.findings("no-configs", base=base) == [f"/app/.env is a .env file {hidden}"]
    assert bench.findings("no-secrets", base=base) == [
        f"/app/.env holds a password or token, on line 1 {hidden}"
    ]


def test_a_waiver_covers_its_check_and_its_paths_alone(bench):
    extra = [{"m/a": ONNX, "m/deep/b": ONNX, "other": hardlink("m/a")}]

    def left(tail):
        return [each.split()[0] for each in bench.findings("no-weights", extra=extra, tail=tail)]

    assert left(waiver("no-weights", "/m/**")) == ["/other"]
    assert left(waiver("no-weights", "/*/a")) == ["/m/deep/b", "/other"]
    assert left(waiver("no-weights", "/m/dee")) == ["/m/a", "/m/deep/b", "/other"]
    assert left(waiver("no-secrets", "/m/**")) == ["/m/a", "/m/deep/b", "/other"]


@pytest.mark.parametrize(
    "content",
    [
        KEY,
        KEY.replace("\n", "\r\n"),
        KEY.replace("\n", "\\n"),
        KEY.replace("-\n", "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: DES-CBC,00\n\n", 1),
        KEY.encode("utf-16"),
        b"\x30\x82\x04\xa4\x02\x01\x00\x02\x82\x01\x01\x00",
        f'login(token="{TOKEN}")',
        "AKIA" + "MADEUP234567MADE",
        "ghp_" + "MadeUp" * 6,
        "sk-proj-" + "MadeUp" * 8,
        "sk-" + "MadeUp12ab" * 2 + "T3BlbkFJ" + "MadeUp12ab" * 2,
        "github_pat_" + "MadeUp12abc" * 2 + "_" + "MadeUp12ab" * 5 + "MadeUp12a",
        "glpat-" + "MadeUp12ab" * 2,
        "pypi-AgE" + "MadeUp" * 9,
        "rpa_" + "MadeUp" * 7,
        *(f"gh{kind}_" + "MadeUp" * 6 for kind in "ousr"),
        *(f"xox{kind}-" + "1029384756-" + "MadeUp" * 4 for kind in "abprs"),
        KEY.replace("RSA PRIVATE KEY", "PGP PRIVATE KEY BLOCK"),
    ],
    ids=lambda content: ascii(content[:12]),
)
def test_keys_and_tokens_are_found_even_in_a_library(content):
    assert secret_in(content)


def test_a_secret_across_two_chunks_is_found_on_its_line():
    lines = CHUNK - 10
    assert secret_in("\n" * lines + TOKEN) == f"a Hugging Face token, on line {lines + 1}"


@pytest.mark.parametrize(
    "content",
    [
        "DB_PASSWORD=made-up-value\r\n",
        "\ufeffexport api_key='made-up-value'",
        '{\n  "token": "' + GENERATED + '",\n}',
        "index-url = https://me:madeup@example.test/simple",
        "machine example.test login me password madeup",
        '{"auths": {"example.test": {"auth": "bWU6bWFkZXVw"}}}',
    ],
)
def test_passwords_are_found_in_settings_but_not_in_a_librarys_examples(content):
    assert secret_in(content, "/srv/settings")
    assert secret_in(content) is None


@pytest.mark.parametrize(
    "content",
    [
        KEY.replace("RSA PRIVATE KEY", "CERTIFICATE"),
        'START = "-----BEGIN RSA PRIVATE ' + 'KEY-----"\nEND = ""',
        "hf_" + "x" * 34,
        "AKIA" + "IOSFODNN7EXAMPLE",
        "PASSWORD=${FROM_THE_POD}\nmax_token = 100\nTOKEN=/run/secrets/token",
        "https://user:password@example.test",
        '{\n "passwd": "1:4.13+dfsg1-1",\n}',
    ],
)
def test_placeholders_and_certificates_are_no_secrets(content):
    assert secret_in(content, "/srv/settings") is None


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({"config": {"Env": ["HF_TOKEN=madeup"]}}, "Env/HF_TOKEN"),
        ({"config": {"Env": ["MIRROR=https://me:madeup@example.test"]}}, "Env/MIRROR"),
        ({"config": {"Labels": {"note": TOKEN}}}, "Labels/note"),
        ({"config": {"Cmd": ["serve", "--api-key", "madeup"]}}, "Cmd"),
        ({"history": [{"created_by": "RUN |1 DB_PASSWORD=madeup make"}]}, "history/0"),
        ({"config": {"Cmd": ["sh", "-c", "serve --token 'madeup'"]}}, "Cmd"),
    ],
)
def test_a_secret_in_the_config_is_placed_and_never_quoted(bench, config, place):
    (finding,) = bench.findings("no-secrets", **config)
    assert finding.endswith(f" in {place}") and "madeup" not in finding.lower()


def test_a_steps_stand_in_is_no_secret_and_a_real_one_has_a_steady_place(bench):
    def findings(value):
        step = {"created_by": f"podbake: step: SECRET_KEY={value} python manage.py collectstatic"}
        return bench.findings("no-secrets", history=[step])

    assert findings("build-key") == []
    assert findings("q7Zk2pV9xT4mB8wN") == ["the image's config holds a password or token in steps"]


@pytest.mark.parametrize("line", ['get --token "$LICENCE_TOKEN"', 'PGPASSWORD="$DB_LOGIN" psql'])
def test_a_quoted_variable_in_a_command_is_no_secret(bench, line):
    history = [{"created_by": f"podbake: step: {line}"}]
    assert bench.findings("no-secrets", config={"Cmd": ["sh", "-c", line]}, history=history) == []


def test_in_code_a_password_is_a_string_that_is_no_settings_name():
    assert secret_in('API_KEY = "made-up-value"', "/srv/app.py")
    assert secret_in('api_key = settings.key\n"OLD_TOKEN": "api_token",', "/srv/app.py") is None


def test_ordinary_variables_are_no_secrets():
    for pair in (
        "TOKENIZERS_PARALLELISM=false",
        "HF_TOKEN=",
        "MAX_TOKENS=4096",
        "MAX_TOKEN=4096",
        "EOS_TOKEN=</s>",
        "GPG_KEY=" + "A035C8C1" * 5,
        "DB_PASSWORD_FILE=/run/secrets/db",
        "USE_AUTH=yes",
        "PWD=/app",
    ):
        assert secret_in_setting(*pair.split("=")) is None


def test_settings_files_are_known_by_their_place():
    for path in (
        *("/a/.env", "/a/.ENV.production", "/home/me/.netrc", "/etc/pip.conf", "/etc/uv/uv.toml"),
        *("/home/me/.docker/config.json", "/etc/podbake.toml", "/cache/settings.json"),
        *("/a/.envrc", "/a/.pypirc", "/a/pip.ini", "/a/uv/credentials/x", "/a/.dockercfg"),
        *("/a/.git-credentials", "/a/.pgpass", "/a/.kube/config", "/a/.ssh/authorized_keys"),
        *("/a/huggingface/token", "/a/huggingface/stored_tokens", "/a/.npmrc"),
    ):
        assert config_kind(path)
    for path in (
        *("/a/.env.example", "/a/config.json", "/a/netrc.py", "/a/.env/bin/python"),
        *("/a/cache/settings.json", "/a/.env.local.sample", "/a/.env.j2"),
    ):
        assert config_kind(path) is None


def test_settings_in_the_environment_fail_unless_waived(bench):
    config = {
        "Env": ["PODBAKE_DATA=/cache", "PODBAKE_DPI=300", "UV_INDEX_URL=https://example.test"]
    }
    tail = waiver("no-configs", "/@config/Env/PODBAKE_DPI")
    assert bench.findings("no-configs", config=config, tail=tail) == [
        "the image's config sets UV_INDEX_URL"
    ]


@pytest.mark.parametrize("added", ["", '[env]\nPODBAKE_DEFAULT_ENGINE = "paddle"'])
def test_the_documented_paddle_gpu_profile_sets_nothing_until_a_setting_is_added(bench, added):
    page = (ROOT / "docs/engines.md").read_text(encoding="utf-8")
    text = page.split("# profiles/paddle-gpu/profile.toml\n")[1].split("```")[0]
    (folder := bench.root / "paddle-gpu").mkdir()
    (folder / "profile.toml").write_text(text + added)
    # Without venvs, which add only search paths and NVIDIA's variables, it needs no lock.
    environment = environment_of(load_profile(folder), {}, venvs=False)
    assert "PODBAKE_DATA" in environment
    config = {"Env": [f"{name}={value}" for name, value in environment.items()]}
    expected = ["the image's config sets PODBAKE_DEFAULT_ENGINE"] if added else []
    assert bench.findings("no-configs", config=config) == expected


@pytest.mark.parametrize("name", ["password.txt", "db-password", "API_TOKEN.txt", "secret_key"])
@pytest.mark.parametrize("value", ["pg-4kd0w", "ottercarrot\r\n", "\ufeffSummer2031\n"])
def test_a_file_that_is_named_as_a_secret_holds_one_whatever_it_looks_like(name, value):
    assert secret_in(value, f"/app/db/{name}")
    assert secret_in(value, f"/app/tests/{name}") is None


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/app/password.txt", "change-me-please"),
        ("/app/password.txt", "/run/secrets/db"),
        ("/app/password.txt", "Ask the team for it."),
        ("/app/first-pass.txt", "done"),
        ("/app/tokens.txt", "ottercarrot"),
        ("/app/keys/layout", "dvorak-classic"),
        ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
    ],
)
def test_other_short_files_are_no_secrets(path, text):
    assert secret_in(text, path) is None


def test_the_samples_are_told_apart():
    missed = [name for name, text in LEAKS.items() if not secret_in(text, f"/app/{name}")]
    false = [name for name, text in HARMLESS.items() if secret_in(text, f"/app/{name}")]
    assert len(missed) <= 1 and false == []


@pytest.mark.parametrize(
    "line",
    [
        '{"host": "db", "password": "%s"}',
        "db:\n  password: %s  # production\n",
        "      - POSTGRES_PASSWORD=%s\n",
        "DB_PASSWORD=${DB_PASSWORD:-%s}\n",
        "AccountName=shop;AccountKey=%s;",
        "<password>%s</password>",
        "data:\n  password: %s==\n",
        'password: str | None = "%s"',
        "curl -u admin:%s https://example.test",
    ],
)
def test_a_generated_value_is_found_whatever_the_lines_shape(line):
    assert secret_in(line % GENERATED, "/usr/local/app/settings")
    assert secret_in(line % "your-own-value", "/usr/local/app/settings") is None


@pytest.mark.parametrize(
    "letters", [string.hexdigits[:16], string.ascii_letters + string.digits + "!@#%^&*-_+/"]
)
def test_nearly_every_generated_token_is_found(letters):
    chance = random.Random(0)
    tokens = ["".join(chance.choices(letters, k=24)) for _ in range(200)]
    assert sum(bool(secret_in(f'token = "{each}"', "/app/a.py")) for each in tokens) >= 190


def test_a_sentence_about_a_token_holds_none():
    assert secret_in('msgstr "Nowy token potwierdzania konta"', "/app/pl.po") is None
    assert secret_in('throw Error("bad token "+t);if(e){r=n("b")}', "/app/a.min.js") is None


def test_a_simple_password_counts_only_outside_tests_and_documents():
    line = 'password = "Winter' + '2031!"'
    assert secret_in(line, "/app/settings.py")
    assert secret_in(line, "/app/tests/settings.py") is None


def test_a_key_further_on_outranks_a_likely_password():
    found = secret_in(f"password={GENERATED}" + "\n" * 3 * CHUNK + KEY, "/etc/service.conf")
    assert found == f"a private key, on line {3 * CHUNK + 1}"


PASSWORD = f'PASSWORD = "{GENERATED}"\n'


def judged(bench, check, wheels, *, local=(), **image):
    """The paths that fail, and those that are only noted."""
    venvs = {"app": wheels}
    made = handmade(venvs, **image)
    manifest = read_manifest(made)
    venv = manifest.venvs["app"]
    records = [each.model_copy(update={"local": each.name in local}) for each in venv.wheels]
    manifest.venvs["app"] = venv.model_copy(update={"wheels": tuple(records)})
    made = image_of([*made.layers[:-1], layer_of({MANIFEST_PATH: manifest.model_dump_json()})])
    result = bench.result(check, bench.profile(venvs), made)
    return tuple(
        [finding.path.removeprefix(f"{SITE}/") for finding in findings]
        for findings in (result.findings, result.notes)
    )


def test_a_password_counts_in_the_users_own_project_and_not_in_a_third_partys(bench):
    wheels = [
        Wheel("my-shop", {"shop/a.py": PASSWORD}),
        Wheel("other", {"other.py": "#" + PASSWORD}),
    ]
    assert judged(bench, "no-secrets", wheels) == ([], [])
    assert judged(bench, "no-secrets", wheels, local=["my-shop"]) == (["shop/a.py"], [])


def test_a_password_counts_wherever_a_step_or_a_copy_put_it(bench):
    wheels = [Wheel("other", {"other.py": "#" + PASSWORD, "edited.py": ""})]
    written = ["/usr/share/shop/a.py", "/usr/local/lib/shop/a.py", f"{SITE}/edited.py"]
    layer = dict.fromkeys(written, PASSWORD) | {"/app/collected.py": "#" + PASSWORD}
    assert judged(bench, "no-secrets", wheels, extra=[layer]) == ([*written[:2], "edited.py"], [])


def test_debians_examples_pass_but_a_key_that_its_scripts_made_does_not(bench):
    base = {**BASE, "etc/service.conf": PASSWORD, "usr/lib/a.py": PASSWORD, "etc/host_key": KEY}
    installed = {"var/lib/dpkg/status": "", "usr/lib/b.py": PASSWORD, "usr/lib/b/test/k": KEY}
    verdict = judged(bench, "no-secrets", [Wheel("w")], base=[base], extra=[installed])
    assert verdict == (["/etc/host_key"], ["/usr/lib/b/test/k"])


@pytest.mark.parametrize(
    ("check", "name", "content"),
    [("no-secrets", "key", KEY), ("no-weights", "a.pth", ONNX), ("no-configs", ".env", "A=1")],
    ids=["secrets", "weights", "configs"],
)
def test_a_third_partys_test_file_is_a_note_until_it_is_edited_or_copied(
    bench, check, name, content
):
    tests, shipped = f"w/tests/{name}", f"w/contest/{name}"
    wheels = [Wheel("w", {tests: content, shipped: content})]
    assert judged(bench, check, wheels) == ([shipped], [tests])
    assert judged(bench, check, wheels, local=["w"]) == ([tests, shipped], [])
    copy = {f"/app/tests/{name}": content}
    assert judged(bench, check, wheels, extra=[copy]) == ([shipped, *copy], [tests])
    edited = [{f"{SITE}/{tests}": content}]
    assert judged(bench, check, [Wheel("w", {tests: ""})], extra=edited) == ([tests], [])


def test_a_key_in_a_third_partys_package_for_tests_is_a_note(bench):
    wheels = [Wheel("w", {"wtest/certs/a.key": KEY, "w/certs/a.key": KEY})]
    assert judged(bench, "no-secrets", wheels) == (["w/certs/a.key"], ["wtest/certs/a.key"])


def test_npms_settings_count_only_with_a_login(bench):
    files = {
        "a/.npmrc": "engine-strict=true",
        "b/.npmrc": f"//example.test/:_authToken={GENERATED}",
    }
    assert judged(bench, "no-configs", [Wheel("w")], extra=[files]) == (["/b/.npmrc"], [])
