"""Files, accounts and an image's settings, in profiles of format 2."""

import hashlib
import json

import pytest

from podbake.images.layout import read_layout
from podbake.images.registry import push
from tests.images.samples import new_name
from tests.support.index import package_index
from tests.support.profiles import members

pytestmark = pytest.mark.image


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())


def copied(workshop, under):
    files = members(workshop.bake().layers[1:])
    return {
        path.removeprefix(under): found
        for path, found in files.items()
        if path.startswith(under) and not found[0].isdir()
    }


@pytest.mark.parametrize("where", ["sandbox", "docker"])
def test_the_user_has_an_account_and_can_write_where_it_should(workshop, request, where):
    if where == "docker":
        request.getfixturevalue("engine")
    workshop.modern('user = "shop"\nworkdir = "/app"\nwritable = ["/data", "/var/mail"]')
    workshop.succeed("build", "app")
    line = 'touch x /data/x /var/mail/x "$HOME/x"; ! touch /etc/x 2>/dev/null; id -un; pwd'
    assert workshop.shell(line) == "shop\n/app"


def test_ports_volumes_and_a_healthcheck_reach_docker(workshop, engine):
    workshop.modern(
        """expose = [8080, "53/UDP"]\nvolumes = ["/data"]\nstop-signal = "SIGINT"
args = { TAG = "dev" }\nlabels = { release = "${TAG}" }
env = { PATH = "/app/bin:${PATH}", RELEASE = "${TAG}", PRICE = "$5 $${TAG}" }
healthcheck = { cmd = "test -e /data", start-period = "1m30s", retries = 2 }"""
    )
    workshop.succeed("build", "app", "--no-check", "--load", "--tag", "meta", "--arg", "TAG=7")
    config = engine.images.get("meta").attrs["Config"]
    assert (set(config["ExposedPorts"]), set(config["Volumes"])) == (
        {"8080/tcp", "53/udp"},
        {"/data"},
    )
    test = ["CMD", "/bin/sh", "-c", "test -e /data"]
    assert config["Healthcheck"] == {"Test": test, "StartPeriod": 90 * 10**9, "Retries": 2}
    assert (config["StopSignal"], config["Labels"]["release"]) == ("SIGINT", "7")
    assert workshop.shell('echo "$RELEASE $PRICE ${PATH%%:*}"') == "7 $5 ${TAG} /app/bin"


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ('env = { A = "${ABSENT}" }', (), "${ABSENT} names no argument"),
        ('workdir = "/${ABSENT}"', (), "${ABSENT} names no argument"),
        ('env = { PATH = "/app:$PATH" }', (), "Write ${PATH}"),
        ("", ("--arg", "TAG=1"), "it has no argument TAG"),
        ('writable = ["/opt"]\n[[step]]\nrun = "true"', (), "holds the venvs"),
        ('files = [{ source = ".", destination = "/a", owner = "x" }]', (), "no user x"),
        ('files = [{ url = "https://x.invalid/a", destination = "/a" }]', (), "`sha256`"),
    ],
)
def test_a_mistake_is_named(workshop, text, options, said):
    workshop.modern(text)
    result = workshop.run("build", "app", *options)
    assert (result.status, said in result.err) == (2, True), result.err


def test_owner_mode_and_what_is_ignored(workshop):
    folder = workshop.modern(
        """user = "shop"\n[[files]]\nsource = "src"\ndestination = "/app"
owner = "shop"\nmode = "640"\nignore = ["**/*.log", "!keep/*.log"]"""
    )
    names = ("main.py", "a/b.log", "keep/c.log", "secret/x", ".git/HEAD", ".venv/pyvenv.cfg")
    write(folder / "src", dict.fromkeys(names, ""))
    write(folder / "src", {".dockerignore": "\ufeff# a comment\r\nsecret/\r\n.dockerignore\r\n"})
    files = copied(workshop, "/app/")
    assert set(files) == {"main.py", "keep/c.log"}
    assert {(each.uid, each.gid, each.mode) for each, _ in files.values()} == {
        (10001, 10001, 0o640)
    }


def test_an_owner_that_is_given_holds_in_a_writable_folder(workshop):
    entry = '[[files]]\nsource = "profile.toml"\ndestination = "/data/{}"\n'
    workshop.modern(f'writable = ["/data"]\n{entry.format("a")}{entry.format("b")}owner = "0"')
    assert [each.uid for each, _ in copied(workshop, "/data/").values()] == [10001, 0]


def test_an_output_inside_a_copied_folder_is_never_baked(workshop):
    workshop.modern('[[files]]\nsource = "."\ndestination = "/app"')
    build = ("build", "app", "--no-check", "--json", "--out", "profiles/app/dist/image")
    first, second = (json.loads(workshop.succeed(*build).out)["digest"] for _ in range(2))
    assert first == second
    assert set(copied(workshop, "/app/")) == {"profile.toml", "base.lock"}


def test_files_come_from_a_stage_that_has_no_python(workshop):
    step = "! command -v python3; mkdir /dist; echo $WORD > /dist/app.js; touch /dist/app.map"
    workshop.modern(f'args = {{ WORD = "a" }}\n[[step]]\nrun = "{step}"', name="assets")
    workshop.modern(
        '[[files]]\nfrom = "assets"\nsource = "/dist"\ndestination = "/static"\nignore = ["*.map"]'
    )
    workshop.succeed("build", "app", "--arg", "WORD=bundled")
    assert workshop.shell("cd /static; grep -H . *; ls") == "app.js:bundled\napp.js"
    workshop.modern('[[files]]\nfrom = "assets"\nsource = "/absent"\ndestination = "/static"')
    assert "assets has no /absent" in workshop.run("build", "app").err


def test_files_come_from_an_image_that_the_lock_holds(workshop, secure_registry, loopback_only):
    name = f"{secure_registry.address}/{new_name()}:1"

    def publish(word):
        workshop.modern(f'[[step]]\nrun = "echo {word} > /srv/word"', name="vendor")
        push(workshop.bake("vendor"), name, workshop.cache)

    publish("first")
    workshop.modern(f'[[files]]\nfrom = "{name}"\nsource = "/srv/word"\ndestination = "/app/"')
    workshop.succeed("lock", "app")
    publish("second")
    assert copied(workshop, "/app/")["word"][1] == b"first\n"


def test_a_download_must_have_its_hash(workshop):
    write(workshop.folder / "www", {"words.txt": f"città {workshop.folder}"})
    right = hashlib.sha256(content := (workshop.folder / "www/words.txt").read_bytes()).hexdigest()
    with package_index(workshop.folder / "www") as server:
        entry = f'[[files]]\nurl = "{server.root}/files/words.txt"\ndestination = "/srv/"\n'
        workshop.modern(f'{entry}sha256 = "{"0" * 64}"')
        assert f"its sha256 is {right}" in workshop.run("build", "app").err
        workshop.modern(f'{entry}sha256 = "{right.upper()}"')
        workshop.succeed("build", "app", "--out", "image")
    assert (
        members(read_layout(workshop.folder / "image").layers[1:])["/srv/words.txt"][1] == content
    )


def test_run_replaces_the_entrypoint(workshop):
    workshop.modern('entrypoint = ["echo", "own"]\ncmd = ["default"]')
    workshop.succeed("build", "app")
    assert workshop.run("run", "app").out == "own default\n"
    assert workshop.run("run", "app", "--entrypoint", "printf", "--", "a b").out == "a b"
    assert workshop.run("run", "app", "--entrypoint", "", "--", "echo", "bare").out == "bare\n"
