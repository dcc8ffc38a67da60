"""Steps, in the real sandbox over the real base."""

import json
import os
import socket

import pytest

from podbake.images.contents import read_manifest
from tests.support.profiles import members

pytestmark = pytest.mark.image


def with_step(workshop, line, more="", before=""):
    return workshop.modern(f"{before}\n[[step]]\nrun = {json.dumps(line)}\n{more}")


def layer_of_step(image):
    (step,) = read_manifest(image).steps
    return members([layer for layer in image.layers if layer.digest == step.layer])


def test_what_it_changes_becomes_a_layer_that_docker_reads_alike(workshop, engine):
    line = """
    rm /etc/issue; rm -r /usr/share/base-files; mkdir /usr/share/base-files
    echo new > /usr/share/base-files/only; touch /etc/debian_version
    echo one > /srv/a; ln /srv/a /srv/b; ln -s a /srv/c; chown 7:8 /srv/a; chmod 4754 /srv/a
    """
    with_step(workshop, line)
    workshop.succeed("build", "app", "--no-check")
    files = layer_of_step(workshop.bake())
    assert "/etc/debian_version" not in files  # only its time changed
    assert not [path for path in files if path.startswith(("/proc", "/dev"))]
    look = (
        "test ! -e /etc/issue; ls /usr/share/base-files; stat -c '%u:%g %a %h' /srv/b; cat /srv/c"
    )
    assert workshop.shell(look) == "only\n7:8 4754 2\none"


def test_it_sees_the_venvs_the_files_and_the_arguments(workshop):
    workshop.wheel("alpha")
    before = """workdir = "/app"\nargs = { RELEASE = "dev" }\nenv = { GREETING = "ciao" }
files = [{ source = "main.py", destination = "/app/" }]\n[venv.main]\nrequirements = ["alpha"]"""
    folder = with_step(workshop, 'python main.py "$GREETING" "$RELEASE" > made', before=before)
    (folder / "main.py").write_text("import alpha, sys; print(alpha.VERSION, *sys.argv[1:])")
    workshop.succeed("build", "app", "--arg", "RELEASE=$(id); 7")
    assert workshop.shell("cat made") == "1.0 ciao $(id); 7"


def test_a_step_before_the_venvs_outlives_a_new_pin_and_others_follow_their_inputs(workshop):
    workshop.wheel("alpha")
    marker = f"cat /proc/sys/kernel/random/uuid > /srv/{{}} # {os.urandom(4).hex()}"
    early = f'[[step]]\nrun = "{marker.format("early")}"\nbefore-venvs = true'
    with_step(workshop, marker.format("late"), early, '[venv.main]\nrequirements = ["alpha"]')
    first = workshop.bake()
    assert workshop.bake().digest == first.digest
    workshop.wheel("alpha", "2.0")
    workshop.succeed("lock", "app", "--upgrade-package", "alpha")
    before, after = (read_manifest(image).steps for image in (first, workshop.bake()))
    assert [one == other for one, other in zip(before, after, strict=True)] == [True, False]


def test_it_is_offline_unless_it_asks(workshop):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"bash -c 'echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        with_step(workshop, line)
        assert "Connection refused" in workshop.run("build", "app").err
        with_step(workshop, line, "network = true")
        assert layer_of_step(workshop.bake()) == {}  # nor is the host's resolv.conf kept


def test_of_the_host_it_sees_only_its_secrets(workshop, monkeypatch):
    secret = os.urandom(12).hex()
    monkeypatch.setenv("HOST_ONLY", "seen")
    line = f'echo "${{HOST_ONLY-unset}} ${{#TOKEN}}" > /srv/made # {os.urandom(4).hex()}'
    with_step(workshop, line, 'secrets = ["TOKEN"]')
    assert "needs the secret TOKEN" in workshop.run("build", "app").err
    monkeypatch.setenv("TOKEN", secret)
    image = workshop.bake()
    assert layer_of_step(image)["/srv/made"][1] == b"unset 24\n"
    assert secret.encode() not in image.config_bytes


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('echo "token: $TOKEN"; exit 3', "token: ***"),
        ("printf %s $TOKEN > /root/.netrc", "wrote the secret TOKEN into /root/.netrc"),
        ('touch "/srv/$TOKEN"', "wrote the secret TOKEN into /srv/***"),
        ('ln -s "/x/$TOKEN" /srv/link', "wrote the secret TOKEN into /srv/link"),
    ],
)
def test_a_secret_reaches_no_layer_and_no_log(workshop, monkeypatch, line, said):
    monkeypatch.setenv("TOKEN", f"{(secret := os.urandom(12).hex())}\n")
    with_step(workshop, line, 'secrets = ["TOKEN"]')
    result = workshop.run("build", "app")
    assert (bool(result.status), said in result.err) == (True, True)
    assert secret not in result.out + result.err
    assert not list((workshop.cache.root / "tmp").iterdir())


def test_a_failure_shows_the_command_and_its_last_output(workshop):
    with_step(workshop, "seq 1000\nfalse\necho not reached")
    result = workshop.run("build", "app")
    assert result.status == 1
    assert "status 1\n$ seq 1000\nfalse" in result.err
    assert ("999\n  1000" in result.err, " 500\n" in result.err) == (True, False)


def test_it_runs_as_its_user_and_the_account_owns_what_is_writable(workshop):
    more = 'user = "shop"\n[[step]]\nrun = "touch /data/roots /srv/roots"'
    before = 'user = "shop"\nwritable = ["/data"]'
    with_step(workshop, "id -un > /data/who; ! touch /etc/x", more, before)
    files = members(workshop.bake().layers[1:])
    assert files["/data/who"][1] == b"shop\n"
    assert (files["/data/roots"][0].uid, files["/srv/roots"][0].uid) == (10001, 0)


def test_offline_it_can_name_its_own_loopback(workshop):
    with_step(workshop, "getent hosts 127.0.0.1 > /srv/found")
    files = layer_of_step(workshop.bake())
    assert (files["/srv/found"][1].split()[1], "/etc/hosts" in files) == (b"localhost", False)


def test_a_parents_steps_keep_their_user_when_a_child_names_another(workshop):
    parent = 'user = "shop"\nwritable = ["/data"]\n[[step]]\nrun = "id -un > /data/who"'
    workshop.modern(f'{parent}\nuser = "shop"', name="parent")
    workshop.modern('extends = "parent"\nuser = "clerk"')
    workshop.succeed("build", "app")
    assert workshop.shell("id -un >> /data/who; cat /data/who") == "shop\nclerk"
