"""base.lock and Debian's packages, with real apt and dpkg, against an archive on loopback."""

import json
import random
import shutil
import subprocess
import sys
import tomllib

import pytest

from podbake.images import sandbox
from podbake.images.base import apt, locking
from podbake.images.contents import read_manifest
from podbake.images.image import CONTENT_ANNOTATION
from podbake.images.registry import push
from podbake.resolver.base_lock import read_base_lock
from podbake.resolver.loader import BUILT_IN
from tests.images.samples import image_of, new_name, new_tar
from tests.support.debian_archive import new_signer
from tests.support.unprivileged import as_another_user

pytestmark = [pytest.mark.image, pytest.mark.usefixtures("loopback_only")]
SHIPPED_KEYS = apt._KEYS


def locked(workshop, *packages, text="", name="app"):
    folder = workshop.modern(text, packages=packages, name=name)
    workshop.succeed("lock", name)
    return folder / "base.lock"


def versions(path, name="packages"):
    return {pin.name: pin.version for pin in read_base_lock(path).sets[name].pins.values()}


def test_packages_are_a_layer_of_real_dpkg_above_the_base_that_all_share(workshop, archive):
    archive.add("sprocket")
    script = "update-alternatives --install /usr/bin/tool tool /usr/bin/gadget 1"
    script += "\nuseradd --system gadget\ninstall -d -o gadget /var/lib/gadget"
    archive.add("gadget", control="Depends: sprocket\nRecommends: extra\n", postinst=script)
    archive.add("extra")
    lock = locked(workshop, "gadget")
    assert versions(lock) == {"gadget": "1", "sprocket": "1"}
    assert "libssl3" in versions(lock, "base")
    assert "://" not in lock.read_text()
    workshop.succeed("lock", "app", "--check")

    workshop.succeed("build", "app", "--locked")
    assert workshop.shell("tool; dpkg-query -W sprocket").split() == [
        "gadget",
        "1",
        "sprocket",
        "1",
    ]
    image = workshop.bake()
    workshop.simple(name="other")
    assert image.layers[0].digest == workshop.bake("other").layers[0].digest
    assert image.layers[1].size < 100_000
    assert read_manifest(image).base.packages["gadget"] == "1"


def test_a_pin_moves_only_when_asked_and_the_checks_notice(workshop, archive):
    archive.add("gadget")
    lock = locked(workshop, "gadget")
    workshop.succeed("build", "app")
    archive.add("gadget", "2")  # which drops version 1 from the lists
    archive.add("widget")
    workshop.modern("", packages=["gadget", "widget"])
    assert workshop.run("lock", "app", "--check").status == 1
    assert "podbake lock" in workshop.run("build", "app").err
    assert "+ widget 1" in workshop.succeed("lock", "app").out
    assert versions(lock) == {"gadget": "1", "widget": "1"}
    workshop.succeed("build", "app")

    assert "~ gadget 1 -> 2" in workshop.succeed("lock", "app", "-P", "gadget").out
    stale = workshop.run("check", "app")
    assert (stale.status, "gadget" in stale.out, "pins failed" in stale.out) == (1, True, True)


def test_refresh_base_takes_an_update_that_a_plain_lock_leaves(workshop, archive):
    archive.add("gadget")
    lock = locked(workshop, "gadget")
    archive.add("gadget", "2", suite="bookworm-security")
    workshop.succeed("lock", "app")
    assert workshop.run("build", "app", "--refresh-base", "--locked").status == 2
    assert versions(lock) == {"gadget": "1"}
    assert "~ gadget 1 -> 2" in workshop.succeed("build", "app", "--refresh-base", "--no-check").err
    assert read_manifest(workshop.bake()).base.packages["gadget"] == "2"


def test_a_version_that_left_the_mirror_comes_from_a_snapshot(workshop, archive):
    old = archive.add("gadget")
    lock = locked(workshop, "gadget")
    archive.add("gadget", "2")
    archive.snapshots.append(old)
    workshop.succeed("build", "app", "--locked", "--no-check")
    assert (workshop.shell("gadget"), versions(lock)) == ("gadget 1", {"gadget": "1"})


def test_a_version_that_is_gone_moves_aloud_unless_locked(workshop, archive):
    archive.add("gadget")
    archive.add("widget")
    lock = locked(workshop, "gadget", "widget")
    before = lock.read_text()
    archive.add("gadget", "2")
    archive.snapshots.append(archive.listed["bookworm"]["widget"])
    archive.add("widget", "2")

    refused = workshop.run("build", "app", "--locked")
    assert (refused.status, "gadget 1 is in neither" in refused.err) == (1, True)
    assert lock.read_text() == before
    assert "~ gadget 1 -> 2" in workshop.succeed("build", "app").err
    assert versions(lock) == {"gadget": "2", "widget": "1"}


def test_locked_refuses_a_missing_lock_and_format_1_needs_none(workshop):
    folder = workshop.simple()
    workshop.succeed("lock", "app")
    (folder / "base.lock").unlink()
    workshop.succeed("lock", "app", "--check")
    assert "the base has no lock" in workshop.run("build", "app", "--locked").err
    assert not (folder / "base.lock").exists()


def test_a_file_that_is_not_the_locked_one_is_never_installed(workshop, archive):
    archive.add("gadget")
    locked(workshop, "gadget")
    archive.add("gadget")  # the same version, with other bytes
    result = workshop.run("build", "app", "--locked")
    assert (result.status, "its sha256 is" in result.err) == (1, True)


@pytest.mark.parametrize("spelling", ["{0}/debian", "{0}/debian/ {0}/debian-security", "list"])
def test_a_mirror_keeps_the_security_updates(workshop, archive, monkeypatch, spelling):
    archive.add("gadget")
    archive.add("gadget", "1+deb12u1", suite="bookworm-security")
    listed = workshop.folder / "sources.list"
    listed.write_text(f"deb {archive.url}/debian bookworm main\n")
    mirror = str(listed) if spelling == "list" else spelling.format(archive.url)
    monkeypatch.setenv("PODBAKE_DEBIAN_MIRROR", mirror)
    assert versions(locked(workshop, "gadget")) == {"gadget": "1+deb12u1"}


def test_only_the_shipped_keys_are_trusted(workshop, archive):
    """So the host's keyring, which may be too old, is never asked."""
    archive.add("gadget")
    workshop.modern("", packages=["gadget"])
    with new_signer() as archive.signer:
        result = workshop.run("lock", "app")
    assert (result.status, "NO_PUBKEY" in result.err) == (1, True)
    show = ["gpg", "--homedir", workshop.folder, "--show-keys", SHIPPED_KEYS]
    keys = subprocess.run(show, capture_output=True, text=True, check=True).stdout
    for release in ("12/bookworm", "13/trixie"):
        assert f"Debian Archive Automatic Signing Key ({release})" in keys
        assert f"Debian Security Archive Automatic Signing Key ({release})" in keys


@pytest.mark.parametrize(
    ("packages", "status", "said"),
    [
        (["gadg.t"], 2, "bookworm has no package gadg.t"),
        (["gadget", "rival"], 2, "apt cannot install these together"),
        (["broken"], 1, "the script's own words"),
    ],
)
def test_packages_that_cannot_be_had_are_named(workshop, archive, packages, status, said):
    archive.add("gadget")
    archive.add("rival", control="Conflicts: gadget\n")
    archive.add("broken", postinst='echo "the script\'s own words"; false')
    workshop.modern("", packages=packages)
    if not (result := workshop.run("lock", "app")).status:
        result = workshop.run("build", "app")
    assert (result.status, said in result.err) == (status, True), result.err


def test_a_child_adds_packages_to_its_parents_layers(workshop, archive):
    archive.add("gadget")
    archive.add("widget", control="Depends: gadget\n")
    locked(workshop, "gadget", name="parent")
    lock = locked(workshop, "widget", text='extends = "parent"')
    assert (list(read_base_lock(lock).sets), versions(lock)) == (["packages"], {"widget": "1"})
    workshop.succeed("build", "app")
    assert workshop.shell("gadget; widget") == "gadget 1\nwidget 1"
    assert workshop.bake().layers[:2] == workshop.bake("parent").layers[:2]


def test_packages_go_on_a_pulled_debian(workshop, archive, secure_registry):
    archive.add("gadget")
    archive.add("widget", control="Depends: gadget\n")
    locked(workshop, "gadget", name="vendor")
    vendor, name = workshop.bake("vendor"), f"{secure_registry.address}/{new_name()}:1"
    push(vendor, name, workshop.cache)
    folder = workshop.modern(f'[base]\nimage = "{name}"\npackages = ["widget"]')
    workshop.succeed("build", "app")
    assert versions(folder / "base.lock") == {"widget": "1"}
    assert workshop.shell("gadget; widget") == "gadget 1\nwidget 1"
    lowest = workshop.bake().layers[: len(vendor.layers)]
    assert [layer.digest for layer in lowest] == [layer.digest for layer in vendor.layers]


def test_a_pulled_base_names_its_own_archive_and_keys(
    workshop, archive, secure_registry, monkeypatch
):
    """Laid out as Ubuntu 24.04's are."""
    archive.add("gadget")
    folder = workshop.modern('files = [{ source = "root", destination = "/" }]', name="vendor")
    keys = "usr/share/keyrings/ubuntu-archive-keyring.gpg"
    sources = f"Types: deb\nURIs: {archive.url}/debian/\nSuites: bookworm\nComponents: main\n"
    for path, content in {
        keys: archive.signer.keyring.read_bytes(),
        "etc/apt/sources.list.d/ubuntu.sources": f"{sources}Signed-By: /{keys}\n".encode(),
        "usr/lib/os-release": b"ID=ubuntu\nVERSION_CODENAME=noble\n",
    }.items():
        (folder / "root" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "root" / path).write_bytes(content)
    push(workshop.bake("vendor"), name := f"{secure_registry.address}/{new_name()}", workshop.cache)
    monkeypatch.setattr(apt, "_KEYS", SHIPPED_KEYS)
    workshop.modern(f'[base]\nimage = "{name}"\npackages = ["gadget"]')
    workshop.succeed("build", "app", "--no-check")
    assert workshop.shell("gadget") == "gadget 1"


def test_check_takes_the_arguments_of_the_build(workshop, archive):
    archive.add("gadget")
    archive.add("widget")
    workshop.modern('args = { TOOL = "gadget" }', packages=["${TOOL}"])
    workshop.succeed("lock", "app", "--arg", "TOOL=widget")
    workshop.succeed("build", "app", "--no-check", "--arg", "TOOL=widget")
    assert workshop.run("check", "app", "--only", "pins").status == 1
    workshop.succeed("check", "app", "--only", "pins", "--arg", "TOOL=widget")


def test_pins_that_moved_for_a_read_only_profile_are_not_locked(workshop, archive, monkeypatch):
    archive.add("gadget")
    before = (lock := locked(workshop, "gadget")).read_text()
    archive.add("gadget", "2")
    monkeypatch.setattr(locking, "is_read_only", lambda path: True)
    assert "~ gadget 1 -> 2" in workshop.succeed("build", "app", "--no-check").err
    assert lock.read_text() == before
    assert "have moved in this machine's cache" in workshop.run("build", "app", "--locked").err


def test_on_another_kind_of_base_the_error_points_to_a_step(workshop, secure_registry):
    name = f"{secure_registry.address}/{new_name()}:1"
    push(image_of([new_tar()]), name, workshop.cache)
    workshop.modern(f'[base]\nimage = "{name}"\npackages = ["jq"]')
    result = workshop.run("lock", "app")
    assert (result.status, "[[step]]" in result.err) == (2, True)


def test_heavy_wheels_lie_below_the_base(workshop):
    weight = random.Random(0).randbytes(9 << 20)
    workshop.wheel("heavy", files={"heavy/__init__.py": "", "heavy/table.dat": weight})
    workshop.wheel("light")
    workshop.modern('[venv.main]\nrequirements = ["heavy", "light"]')
    workshop.succeed("build", "app")
    workshop.shell("python -c 'import heavy, light'")
    order = [layer.annotations[CONTENT_ANNOTATION] for layer in workshop.bake().layers]
    assert "heavy" in order[0]
    assert (order[1], "light" in order[3]) == ("base", True)


def test_another_user_with_an_empty_cache_gets_the_same_image(workshop, archive, tmp_path):
    archive.add("gadget", postinst="useradd --system gadget\ninstall -d -o gadget -m 700 /srv/own")
    step = "rm /etc/issue; touch /srv/own/x; chown 7:8 /srv/own/x; chmod 2750 /srv/own/x"
    text = f'user = "shop"\nwritable = ["/data"]\n[[step]]\nrun = "{step}"'
    locked(workshop, "gadget", text=text)
    expected = workshop.bake().digest
    theirs = tmp_path / "theirs"
    shutil.copytree(workshop.folder, theirs)
    build = ["env", f"PODBAKE_CACHE={theirs}/cache", sys.executable, "-m", "podbake.cli", "build"]
    build += ["app", "--locked", "--json"]

    def run(**how):
        command = as_another_user(build, theirs, **how)
        return subprocess.run(command, cwd=theirs, capture_output=True, text=True)

    assert "usermod --add-subuids" in run(subordinate_ids=False).stderr
    done = run()
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["digest"] == expected
    assert not list((theirs / "cache/tmp").iterdir())


def test_verify_builds_afresh_and_names_each_file_that_differs(workshop, archive):
    archive.add("gadget", postinst="cat /proc/sys/kernel/random/uuid > /etc/gadget.id")
    step = "echo same > /srv/steady; cat /proc/sys/kernel/random/uuid > /srv/random"
    locked(workshop, "gadget", text=f'[[step]]\nrun = "{step}"')
    result = workshop.run("build", "app", "--verify", "--no-check", "--json")
    named = [line.partition(" (")[0] for line in json.loads(result.out)["differences"]]
    assert named == ["/etc/gadget.id differs in its content", "/srv/random differs in its content"]
    assert result.status == 1


@pytest.mark.parametrize(
    ("setting", "value", "said"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "restrict_unprivileged_userns=0"),
        ("user/max_user_namespaces", "0", "sysctl user.max_user_namespaces=15000"),
    ],
)
def test_where_namespaces_are_forbidden_the_setting_is_named(tmp_path, setting, value, said):
    """The namespaces are really forbidden, in a namespace of the test's own."""
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(f"{value}\n")
    code = "from podbake.images import sandbox as s; import sys\n"
    code += "s._SYSCTL = s.Path(sys.argv[1]); print(s.why_unavailable())"
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    command = ["unshare", "-Ur", "sh", "-ec", script, "sh", sys.executable, "-c", code, tmp_path]
    assert said in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert sandbox.why_unavailable() is None


def test_the_built_in_profiles_share_their_base_and_its_python():
    """As committed: a build may since have moved a pin that Debian dropped."""
    shown = (["git", "show", f"HEAD:./{name}/base.lock"] for name in ("lite", "ocr", "vllm"))
    sets = [
        tomllib.loads(subprocess.check_output(c, cwd=BUILT_IN, text=True))["sets"] for c in shown
    ]
    for name in ("base", "python3"):
        assert sets[0][name] == sets[1][name] == sets[2][name]
