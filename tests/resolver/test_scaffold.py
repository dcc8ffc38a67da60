"""`podbake init`. Each profile that it writes is loaded, as a build would load it."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from podbake.resolver.loader import load_profile
from podbake.resolver.scaffold import propose
from tests.support import ROOT, podbake
from tests.support.profiles import make_wheel

BACKEND = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


def pyproject(more="", name="shop"):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = ["alpha"]\n{more}\n'


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def init(desk):
    """init(FILES, *ARGUMENTS) gives the profile, and what was printed."""

    def call(files, *arguments):
        write(files)
        result = desk.run("init", *arguments)
        assert result.status == 0, result.err
        return load_profile(desk.folder), result.out + result.err

    return call


def copies(profile):
    return {str(each.source.relative_to(Path.cwd())): each.destination for each in profile.files}


@pytest.mark.parametrize(("line", "told"), [("", True), ("USER shop", False), ("USER root", False)])
def test_it_says_that_an_image_no_longer_runs_as_root(init, line, told):
    dockerfile = f"FROM python:3.11\n{line}\nCMD shop"
    _, said = init({"pyproject.toml": pyproject(), "Dockerfile": dockerfile})
    assert ("10001, not root" in said) == told


def test_a_script_is_found_in_setup_cfg(init):
    scripts = "console_scripts =\n    other = shop:other\n    shop = shop:main\n"
    config = f"[metadata]\nname = Shop\n[options.entry_points]\n{scripts}"
    profile, _ = init({"setup.py": "", "setup.cfg": config, "shop/__init__.py": ""})
    assert profile.entrypoint == ("shop",)


def test_a_package_is_referred_to_and_starts_its_script(init):
    scripts = '[project.scripts]\nother = "shop:other"\nshop = "shop:main"\n'
    files = {"pyproject.toml": pyproject(scripts + BACKEND), "src/shop/__init__.py": ""}
    _, said = init({**files, "uv.lock": "", "requirements.txt": "exported"})
    assert Path("profile.toml").read_text() == (
        'format = 2\nname = "shop"\nentrypoint = ["shop"]\n\n'
        '[venv.main]\nproject = "."\nimports = ["shop"]\n'
    )
    assert "pyproject.toml, with uv.lock" in said
    assert said.endswith("Next: podbake build\n")


@pytest.mark.parametrize(
    ("files", "project", "listed"),
    [
        ({"requirements.txt": ""}, None, "requirements.txt"),
        ({"Requirements.TXT": ""}, None, "Requirements.TXT"),
        ({"requirements/base.txt": "", "requirements/prod.txt": ""}, None, "requirements/prod.txt"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, None, "requirements.txt"),
        ({"setup.py": "", "requirements.txt": ""}, ".", "requirements.txt"),
        ({"pyproject.toml": pyproject()}, ".", None),
        ({"pyproject.toml": '[tool.poetry]\nname = "a"', "poetry.lock": ""}, ".", None),
        (
            {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["api"]'}
            | {"api/pyproject.toml": pyproject()},
            "api",
            None,
        ),
        ({"hello.py": ""}, None, None),
    ],
)
def test_the_dependencies_are_found(init, files, project, listed):
    venv = init(files)[0].venvs["main"]
    assert venv.project == (project and Path(project).resolve())
    assert venv.requirements_file == (listed and Path(listed).resolve())


@pytest.mark.parametrize(
    ("wanted", "files", "suite", "python"),
    [
        (">=3.9", {}, "bookworm", "3.11"),
        (">=3.12", {}, "trixie", "3.13"),
        (">=3.11.4,<3.12", {}, "trixie", "3.11"),  # bookworm's own is 3.11.2
        (">=3.14", {}, "bookworm", "3.14"),
        (">=3.9", {".python-version": b"\xef\xbb\xbf# not 3.10\r\n3.12.4\r\n"}, "bookworm", "3.12"),
        (">=3.9", {".python-version": "cpython@3.13"}, "trixie", "3.13"),
        (">=3.9", {"runtime.txt": "python-3.10.4"}, "bookworm", "3.10"),
        (">=3.8", {".python-version": "3.8"}, "bookworm", "3.11"),
        ("", {".python-version": "3.10", "Dockerfile": "FROM python:3.12"}, "bookworm", "3.12"),
        ("", {"Dockerfile": "FROM python:3.12-slim-trixie"}, "trixie", "3.12"),
    ],
)
def test_the_python_is_chosen(init, wanted, files, suite, python):
    profile, _ = init({"pyproject.toml": pyproject(f'requires-python = "{wanted}"'), **files})
    assert (profile.base.debian, profile.base.target.python) == (suite, python)


def test_poetrys_python_is_honoured(init):
    profile, _ = init({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.10"'})
    assert profile.base.target.python == "3.10"


@pytest.mark.parametrize(
    ("needs", "files", "command", "port"),
    [
        ("", {"main.py": "", "other.py": ""}, "python main.py", None),
        ("", {"a.py": "", "b.py": ""}, "", None),
        (
            "fastapi[standard]",
            {"app/main.py": "api = FastAPI()"},
            "uvicorn app.main:api --host 0.0.0.0",
            8000,
        ),
        ("flask", {"app.py": "app = Flask(1)"}, "flask --app app:app run --host 0.0.0.0", 5000),
        (
            "Django\ngunicorn==23",
            {"manage.py": "", "shop/wsgi.py": ""},
            "gunicorn shop.wsgi --bind 0.0.0.0:8000",
            8000,
        ),
    ],
)
def test_a_folder_of_code_is_copied_and_started(init, needs, files, command, port):
    profile, _ = init({"requirements.txt": needs, **files})
    assert (copies(profile), profile.workdir) == ({".": "/app"}, "/app")
    assert " ".join(profile.cmd or ()) == command
    assert profile.expose == ((f"{port}/tcp",) if port else ())


def test_a_file_that_names_an_index_is_copied_without_it(init):
    listed = "-i https://me:hush@host.invalid/simple\ntorch==2.9.0+cu129\n"
    profile, said = init({"requirements.txt": listed})
    venv = profile.venvs["main"]
    assert (venv.requirements, venv.torch) == (("torch==2.9.0+cu129",), "cu129")
    assert venv.requirements_file is None
    assert "hush" not in said + profile.path.read_text()


def test_a_name_puts_the_projects_profile_under_profiles(desk):
    write({"pyproject.toml": pyproject(), "main.py": ""})
    assert desk.run("init", "web").out.endswith("Next: podbake build web\n")
    profile = load_profile("web")
    assert (profile.name, profile.venvs["main"].project) == ("web", desk.folder)
    assert "profiles/web" in profile.files[0].ignore


@pytest.mark.parametrize(
    ("files", "arguments", "said"),
    [
        ({}, "", "has no pyproject.toml"),
        ({"pyproject.toml": "[project"}, "", "pyproject.toml:1"),
        ({"pyproject.toml": pyproject('requires-python = "<3.9"')}, "", "allows no Python"),
        ({"pyproject.toml": pyproject('requires-python = "new"')}, "", "pyproject.toml"),
        ({"requirements.txt": "a b c"}, "", "requirements.txt:1"),
        ({"main.py": ""}, "-f absent", "absent: No such file"),
        ({"D": "FROM a\nCOPI a b"}, "-f D", "D:2: unknown instruction: COPI"),
        ({"D": "FROM a\nRUN <<END\nls"}, "-f D", "D:2: unterminated heredoc"),
        ({"D": "FROM a\n\nUSER"}, "-f D", "D:3: USER has no arguments"),
        ({"D": "# nothing"}, "-f D", "no FROM"),
        ({"D": "FROM a\nENV A=a\n" + "ENV A=$A$A\n" * 99}, "-f D", "longer than 64 kB"),
        ({"D": "FROM a\n" * 1001}, "-f D", "more than 1,000 instructions"),
        ({"main.py": "", "profile.toml": "mine"}, "", "exists already"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(desk, files, arguments, said):
    write(files)
    result = desk.run("init", *arguments.split())
    assert (result.status, said in result.err) == (2, True), result.err
    assert {path.name: path.read_text() for path in desk.folder.iterdir()} == files


def test_a_dry_run_prints_the_profile(desk):
    write({"main.py": "", "profile.toml": "mine"})
    assert 'cmd = ["python", "main.py"]' in desk.run("init", "--dry-run").out
    assert Path("profile.toml").read_text() == "mine"


def test_a_broken_dockerfile_that_was_not_asked_for_is_passed_over(init):
    profile, said = init({"main.py": "", "Dockerfile": "{{ template }}"})
    assert profile.cmd == ("python", "main.py")
    assert "Dockerfile:1: unknown instruction" in said


DOCKERFILE = """\
# syntax=docker/dockerfile:1
ARG PYTHON=3.12
FROM node:22 AS assets
RUN npm ci

FROM python:${PYTHON}-slim-bookworm AS common
ENV HOME_OF_SHOP=/srv/shop \\
    # a comment within
    PIP_NO_CACHE_DIR=1 GREETING="it's \\${free}"
WORKDIR $HOME_OF_SHOP

FROM common AS builder
RUN apt-get update && apt-get install -y gcc libpq-dev
COPY deps/prod.txt /tmp/list.txt
RUN python -m venv /opt/venv && /opt/venv/bin/pip install -U pip -r /tmp/list.txt "beta[c]>=2"
COPY shop /build/shop

FROM builder AS test
RUN pip install pytest

from common
ARG RELEASE=dev
LABEL version=$RELEASE
RUN <<END
set -e
apt-get install -y --no-install-recommends \\
    libpq5=15.1 python3-pip
rm -rf /var/lib/apt/lists/*
useradd shop
python manage.py collectstatic
END
COPY --from=builder /opt/venv /opt/venv
COPY --from=builder --chown=shop:shop /build/shop shop
COPY --from=assets /dist static
COPY start.sh .
ADD https://me:hush@host.invalid/words.txt /srv/
ENV PATH="/opt/venv/bin:/srv/bin:$PATH"
USER shop
VOLUME ["/data"]
EXPOSE 8000 53/udp
EXPOSE 9000-9009
STOPSIGNAL SIGINT
HEALTHCHECK --interval=5s --retries=2 CMD curl -f localhost:8000 || exit 1
ENTRYPOINT ["./start.sh"]
CMD ["/opt/venv/bin/gunicorn", "shop.wsgi"]
RUN chmod +x start.sh
"""


@pytest.mark.parametrize(
    "saved",
    [DOCKERFILE, "\ufeff" + DOCKERFILE.replace("\n", "\r\n"), DOCKERFILE.encode("utf-16")],
    ids=["plain", "bom-crlf", "utf-16"],
)
def test_a_dockerfile_is_carried_over_and_the_rest_is_listed(init, saved):
    files = {"Dockerfile": saved, "deps/prod.txt": "alpha", "shop/wsgi.py": "", "start.sh": ""}
    profile, said = init({**files, ".dockerignore": "shop/local.py\n**/*.log\ndocs"})
    venv = profile.venvs["main"]
    assert (profile.base.debian, venv.target.python) == ("bookworm", "3.12")
    assert venv.requirements_file == Path("deps/prod.txt").resolve()
    assert venv.requirements == ("beta[c]>=2",)
    assert venv.packages == ("libpq5", "curl")
    assert venv.build_packages == ("gcc", "libc6-dev", "libpq-dev")
    assert copies(profile) == {"shop": "/srv/shop/shop", "start.sh": "/srv/shop/start.sh"}
    code, script = profile.files
    assert (code.owner, code.ignore, script.mode) == ("shop", ("local.py", "**/*.log"), 0o755)
    assert profile.env == {
        "HOME_OF_SHOP": "/srv/shop",
        "GREETING": "it's $${free}",
        "PATH": "/srv/bin:${PATH}",
    }
    assert load_profile(".", args={"RELEASE": "2"}).labels == {"version": "2"}
    assert (profile.user, profile.workdir, profile.volumes) == ("shop", "/srv/shop", ("/data",))
    assert (profile.expose, profile.stop_signal) == (("8000/tcp", "53/udp"), "SIGINT")
    health = profile.healthcheck
    assert health.cmd == ("/bin/sh", "-c", "curl -f localhost:8000 || exit 1")
    assert (health.interval, health.retries) == (5, 2)
    assert (profile.entrypoint, profile.cmd) == (("./start.sh",), ("gunicorn", "shop.wsgi"))
    left = {each.line: each.key for each in propose().remaining}
    assert "a profile of its own" in left.pop(3)
    assert left == {
        24: "[[step]] run",
        34: "[[files]] from",
        36: "[[files]] url and sha256",
        41: "expose",
    }
    assert "   24  RUN python manage.py collectstatic\n       -> [[step]] run\n" in said
    assert "hush" not in said


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("RUN pip install -i https://host.invalid/simple inhouse", "[index.NAME]"),
        ("ENV PIP_INDEX_URL=https://host.invalid/simple\nRUN pip install inhouse", "[index.NAME]"),
        ("RUN pip install --no-deps inhouse", "no-deps"),
        ('RUN pip install ""', "requirements"),
        ("RUN pip install -r absent.txt", "requirements-file"),
        ('RUN if [ -n "$X" ]; then true; pip install inhouse; fi', "[[step]] run"),
        ("RUN pip install inhouse || pip install other", "[[step]] run"),
        ("RUN echo 'a; b'>/etc/motd", "[[step]] run"),
        ("RUN rm -f local_settings.py", "ignore"),
        ("RUN set -e && for x in a; do pip install inhouse; done", "[[step]] run"),
        ('RUN ["make", "all"]', "[[step]] run"),
        ("RUN python <<END\nimport this\nEND", "[[step]] run"),
        ("RUN --mount=type=secret,id=a ./fetch", "with secrets"),
        ("RUN mkdir /data && chown shop /data", "writable"),
        ("RUN useradd -u 1000 shop", "UID:GID"),
        ("RUN apk add libpq", "packages"),
        ("COPY <<END /etc/motd\nhello\nEND", "[[files]]"),
        ("COPY absent /app", "not in this folder"),
        ("ONBUILD RUN ls", "extends"),
        ("FROM ubuntu:24.04\nRUN apt-get install -y libfoo1t64", 'packages = ["libfoo1t64"]'),
    ],
)
def test_what_has_no_exact_key_is_listed_and_not_guessed(init, line, key):
    profile, said = init({"Dockerfile": f"FROM python:3.11\n{line}\n"})
    assert key in said
    assert not profile.venvs["main"].requirements + profile.base.packages + profile.steps


@pytest.mark.parametrize(
    ("line", "extras", "groups"),
    [
        ("uv sync --frozen --no-dev --extra a --group=web", ("a",), ("web",)),
        ("uv sync --all-extras", ("a", "b"), ()),
        ('poetry install -E "a b" --only main', ("a", "b"), ()),
        ('python3 -m pip install --no-cache-dir ".[b]"', ("b",), ()),
    ],
)
def test_the_projects_extras_and_command_are_taken(init, line, extras, groups):
    dockerfile = f"FROM python:3.11\nCOPY . .\nRUN {line}\nCMD uv run --no-sync shop --port 81"
    more = "optional-dependencies = { a = [], b = [] }"
    profile, said = init({"pyproject.toml": pyproject(more), "Containerfile": dockerfile})
    venv = profile.venvs["main"]
    assert (venv.project, venv.extras, venv.groups) == (Path.cwd(), extras, groups)
    assert (profile.cmd, profile.expose) == (("shop", "--port", "81"), ("81/tcp",))
    assert "Nothing of Containerfile remains" in said


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ('CMD ["uv", "run", "--frozen", "main.py", "a b"]', ["python", "main.py", "a b"]),
        ("CMD uv run -m shop", ["python", "-m", "shop"]),
        ('ENTRYPOINT ["poetry", "run"]\nCMD ["shop"]', ["shop"]),
        ('CMD [".venv/bin/shop"]', ["shop"]),
        ('CMD ["sh", "-c", "uv run a && uv run b"]', ["sh", "-c", "a && b"]),
        ("CMD shop --port ${PORT}", ["/bin/sh", "-c", "shop --port ${PORT}"]),
        ("CMD uv run --with a shop", ["uv", "run", "--with", "a", "shop"]),
        ("ENTRYPOINT shop\nCMD unused", ["shop"]),
    ],
)
def test_a_command_loses_only_what_led_into_the_old_venv(init, lines, command):
    profile, _ = init({"Dockerfile": f"FROM python:3.11\nENV DB_PATH=/a/.local/db\n{lines}"})
    assert [*(profile.entrypoint or ()), *(profile.cmd or ())] == command
    assert profile.env == {"DB_PATH": "/a/.local/db"}


def test_a_compiler_comes_with_the_headers_of_debians_python(init):
    profile, _ = init({"Dockerfile": "FROM python:3.13-slim\nRUN apt-get install -y gcc"})
    assert profile.base.debian == "trixie"
    assert profile.venvs["main"].build_packages == ("gcc", "python3-dev")


@pytest.mark.image
def test_three_commands_give_a_folders_image(tmp_path, monkeypatch):
    wheel = make_wheel(tmp_path / "wheels", "alpha", "1.5")
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    program = "import os, alpha\nprint(alpha.VERSION, *sorted(os.listdir()))"
    write({"requirements.txt": str(wheel), "main.py": program, ".env": "A=1"})
    assert podbake("init").returncode == 0
    built = podbake("build", "--json")
    assert built.returncode == 0, built.stdout + built.stderr
    done, last_build = podbake("run"), json.loads(built.stdout)["layout"]
    shutil.rmtree(last_build)  # or the shared cache would keep it for good
    assert done.stdout == "1.5 main.py requirements.txt\n"


def test_the_guides_example_is_what_init_gives(desk):
    guide = (ROOT / "docs/migrating.md").read_text()
    dockerfile, listed, finished = (
        guide.partition(f"```{kind}\n")[2].partition("```")[0]
        for kind in ("dockerfile", "text", "toml")
    )
    write({"Dockerfile": dockerfile, "requirements.txt": "django"})
    assert listed in desk.run("init").out
    expected = tomllib.loads(finished)
    del expected["writable"], expected["step"], expected["files"][1]
    assert tomllib.loads(Path("profile.toml").read_text()) == expected | {"name": "work"}
