"""Leaving out a layer's ordinary files changes no result."""

import random
import re
from dataclasses import dataclass, replace

import pytest

from podbake.checks import run_checks, suite
from podbake.checks.rules import running
from podbake.checks.runner import Runner
from podbake.checks.subject import Subject
from podbake.core.manifest import RUNTIME_PATH
from podbake.core.progress import SILENT
from podbake.images.rootfs import held_rootfs, lower_folders, real_owners
from podbake.images.tree import Folded
from tests.support.handmade import SITE, VENV, Wheel, elf, handmade, waiver
from tests.support.layers import file, folder, hardlink, symlink, with_folders

TWIN = SITE.replace("/app/", "/twin/")
TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0dFxu"
PASSWORD = 'password = "kq8Zr3vLx9Tn5WbY"\n'
MODEL = b"GGUF\3\0\0\0" + bytes(64)
DEEP = "one/deep/er"
INFO = "one-1.0.dist-info"
FILES = {
    "one/__init__.py": "",
    "one/fast.so": elf(),
    "one/deep/__init__.py": "deep = 1\n",
    f"{DEEP}/a.py": "a = 1\n" * 50,
    f"{DEEP}/settings.py": PASSWORD,
    "one/other/b.py": "b = 2\n",
    "space/one/__init__.py": "",
}


@dataclass
class Linked(Wheel):
    """Hard-linked into the venv `twin`, and installed with `edits`; None deletes."""

    edits: tuple = ()

    def installed(self, site):
        entries = super().installed(site)
        for path in entries if site == TWIN else ():
            if not path.endswith("/RECORD"):
                entries[path] = hardlink(path.replace(TWIN, SITE))
        for path, what in self.edits:
            if path.startswith(site.partition("/lib/")[0]):
                entries[path] = what(entries.get(path, b"")) if callable(what) else what
        return {path: what for path, what in entries.items() if what is not None}


def shipped(files):
    return {"files": files}


def edited(path, what, site=SITE):
    return {"edits": [(f"{site}/{path}", what)]}


def above(path, what, folders=False):
    entries = {path if path.startswith("/") else f"{SITE}/{path}": what}
    return {"extra": [with_folders(entries) if folders else entries]}


def row(text):
    return lambda record: record + text.encode() + b"\n"


def beside(name, files):
    """Another package, in the same layer."""
    return {"edits": list(Wheel(name, files).installed(SITE).items())}


def hashes_quoted(record):
    return re.sub(rb"sha256=[^,]+", rb'"\g<0>"', record)


LINKED_RECORD = edited(f"{INFO}/RECORD", hardlink(f"{SITE}/{INFO}/RECORD"), TWIN)
BUDGET = {"head": 'max-size = "100 B"'}


# Each is a way to make a folded folder matter.
CHANGES = {
    "a model": shipped({f"{DEEP}/net": MODEL}),
    "a model for tests": shipped({"one/tests/net": MODEL}),
    "a token": shipped({f"{DEEP}/key.py": TOKEN}),
    "settings": shipped({f"{DEEP}/.env": "A=1"}),
    "a library that lacks another": shipped({f"{DEEP}/x.so": elf("libgone.so")}),
    "a search in a folded folder": shipped({"one/y.so": elf("a.py", rpath="$ORIGIN/deep/er")}),
    "a library that Python opens": shipped(
        {f"{DEEP}/load.py": "CDLL(x)", "one/z.so": elf("libz.so"), "one/libs/libz.so": elf()}
    ),
    "an install from a folder": shipped({f"{DEEP}/direct_url.json": "{}"}),
    "quoted hashes": {"edits": [(f"{site}/{INFO}/RECORD", hashes_quoted) for site in (SITE, TWIN)]},
    "another name for settings": {
        **shipped({"one/.env": "A=1", f"{DEEP}/copy.txt": "A=1"}),
        **edited(f"{DEEP}/copy.txt", hardlink(f"{SITE}/one/.env")),
    },
    "a hard link into the base": edited(f"{DEEP}/python", hardlink("/usr/bin/python3")),
    "a folder of two packages": beside("zed", {f"{DEEP}/z.py": "z" * 99}) | BUDGET,
    "a file of two packages": beside("zed", {"one/other/b.py": FILES["one/other/b.py"]}) | BUDGET,
    "a changed file": edited(f"{DEEP}/a.py", b"a = 2"),
    "a changed twin": edited(f"{DEEP}/a.py", b"a = 2", TWIN),
    "a missing file": edited(f"{DEEP}/a.py", None, TWIN),
    "an unlisted file": edited(f"{DEEP}/new.py", b"new"),
    "a private file": edited(f"{DEEP}/a.py", file(FILES[f"{DEEP}/a.py"].encode(), 0o600), TWIN),
    "a private folder": edited(DEEP, folder(0o700)),
    "an empty folder": edited(f"{DEEP}/empty", folder()),
    "a link in the wheel": edited(f"{DEEP}/link", symlink("a.py")),
    "a link out of the fold": edited("one/same.py", hardlink(f"{SITE}/{DEEP}/a.py")),
    "a row with no hash": {
        "edits": [(f"{SITE}/{DEEP}/c.py", b"c"), (f"{SITE}/{INFO}/RECORD", row(f"{DEEP}/c.py,,"))]
    },
    "a row for a folder": edited(f"{INFO}/RECORD", row(f"{DEEP},,")),
    "a row for a missing file": edited(f"{INFO}/RECORD", row(f"{DEEP}/gone.py,sha256=x,1")),
    "a damaged RECORD": edited(f"{INFO}/RECORD", row("one field")),
    "a linked RECORD": LINKED_RECORD,
    "a linked RECORD without its files": {
        "edits": LINKED_RECORD["edits"]
        + [(f"{TWIN}/{path}", None) for path in FILES if path.count("/") > 1]
    },
    "another's file, shipped": {"second": {f"{DEEP}/a.py": "a = 3"}},
    "another's file, only listed": {"second": {f"{DEEP}/a.py": "a = 3"}, "withheld": True},
    "a shared namespace": {"second": {"space/two/__init__.py": ""}},
    "a local project": {"local": True},
    "a later file": above(f"{DEEP}/a.py", "a = 4"),
    "a later file with its folders": above(f"{DEEP}/late.py", "late", folders=True),
    "a later mode": above("one/deep", folder(0o700)),
    "a later file for a folder": above("one/deep", "flat"),
    "a later deletion": above(f"{DEEP}/.wh.a.py", ""),
    "a deleted folder": above("one/.wh.deep", ""),
    "a deleted package": above(".wh.one", ""),
    "an emptied folder": above("one/deep/.wh..wh..opq", ""),
    "a deleted RECORD": above(f"{INFO}/.wh.RECORD", ""),
    "a later RECORD": above(f"{INFO}/RECORD", f"{INFO}/RECORD,,\n"),
    "a hard link from outside": above("/srv/.env", hardlink(f"{SITE}/{DEEP}/a.py")),
    "a hard link to the folder": above("/srv/deep", hardlink(f"{SITE}/one/deep")),
    "a link from outside": above("/srv/a", symlink(f"{SITE}/{DEEP}/a.py")),
    "a dangling link": above("/srv/b", symlink(f"{SITE}/{DEEP}/gone.py")),
    "a copy of a library's file": above("/srv/settings.py", PASSWORD),
    "a copy among libraries": above("/usr/local/lib/settings.py", PASSWORD),
    "a file in the base": {"base": [{f"{SITE}/{DEEP}/old.py": "old"}]},
    "a command inside": {"config": {"Cmd": [f"{SITE}/{DEEP}/a.py"]}},
    "a working folder inside": {"config": {"Cmd": ["python3"], "WorkingDir": f"{SITE}/one/deep"}},
    "a budget": BUDGET,
}
ALL_WAIVED = "".join(waiver(check, "/**") for check in ("contents", "no-secrets", "no-weights"))


def made(bench, *changes, tail=""):
    def gathered(key):
        return [each[key] for each in changes if key in each]

    def joined(key):
        return [it for each in gathered(key) for it in each]

    def merged(key):
        return {name: it for each in gathered(key) for name, it in each.items()}

    one = Linked("one", FILES | merged("files"), local=any(gathered("local")))
    one.edits = joined("edits")
    two = Linked("two", {"two/__init__.py": "", "two/in/c.py": "c", **merged("second")})
    two.edits = [(f"{SITE}/{DEEP}/a.py", None) for _ in gathered("withheld")]
    venvs = {"app": [one, two], "twin": [one]}
    base = [{"usr/bin/python3": file(b"\x7fELF", 0o755)}, *joined("base")]
    image = handmade(venvs, base=base, extra=joined("extra"), config=merged("config"))
    return bench.profile(venvs, head="".join(gathered("head")[:1]), tail=tail), image


def subject_of(bench, *changes, folding=True):
    return Subject(*made(bench, *changes), bench.cache, SILENT, False, folding)


def assert_alike(bench, monkeypatch, *changes, tail=""):
    """Each check alone, as one that unfolds a layer would hide the faults of the next."""
    profile, image = made(bench, *changes, tail=tail)
    monkeypatch.setattr(suite, "_key", lambda *_: None)
    with monkeypatch.context() as patch:
        patch.setattr(suite, "Subject", lambda *given: Subject(*given[:-1], folding=False))
        whole = run_checks(profile, image, bench.cache, static=True).results
    assert tuple(bench.result(each.check, profile, image) for each in whole) == whole


def test_ordinary_folders_stay_folded_through_every_check(bench, monkeypatch):
    subjects = []
    monkeypatch.setattr(suite, "Subject", lambda *a: subjects.append(Subject(*a)) or subjects[0])
    script = [(f"{VENV}/bin/go.pyc", b""), (f"{SITE}/{INFO}/RECORD", row("../../../bin/go.pyc,,"))]
    assert run_checks(*made(bench, {"edits": script}), bench.cache, static=True).passed
    nodes = subjects[0].files.tree.nodes
    assert {path for path, node in nodes.items() if node.entry.kind == "folded"} == {
        *(f"{site}/{name}" for site in (SITE, TWIN) for name in ("one/deep", "one/other", "space")),
        f"{SITE}/two",
    }
    with pytest.raises(Folded):
        subjects[0].files.tree.children(f"{SITE}/two/in")


@pytest.mark.parametrize("change", [{}, *CHANGES.values()], ids=["nothing", *CHANGES])
def test_each_change_is_judged_as_on_the_whole_index(bench, monkeypatch, change):
    assert_alike(bench, monkeypatch, change)


@pytest.mark.parametrize("seed", range(20))
def test_changes_together_are_judged_as_on_the_whole_index(bench, monkeypatch, seed):
    changes = random.Random(seed).sample(list(CHANGES.values()), 3)
    assert_alike(bench, monkeypatch, *changes, tail=ALL_WAIVED * (seed % 2))


def test_a_rule_that_a_program_adds_sees_every_file(bench, monkeypatch):
    seen = []
    monkeypatch.setitem(suite.CHECKS, "toy", "running.toy")

    def toy(subject):
        seen.extend(subject.files.tree.nodes)
        return suite.Verdict("")

    monkeypatch.setattr(running, "toy", toy, raising=False)
    bench.result("toy", *made(bench))
    assert f"{SITE}/{DEEP}/a.py" in seen


def test_a_folded_package_has_its_modules_imported(bench):
    subject = subject_of(bench)
    app = subject.profile.venvs["app"]
    assert subject.unfolding(lambda it: running._own_modules(it, app)) == ("one", "two")


def fingerprint(subject, top=VENV):
    return subject.unfolding(lambda it: Runner(it)._fingerprint(top))


def test_a_cached_probe_sees_where_a_link_in_the_runtimes_place_leads(bench):
    one, other = (subject_of(bench, above(RUNTIME_PATH, symlink(to))) for to in ("/usr", "/opt"))
    assert fingerprint(one, "/") != fingerprint(other, "/")


def test_a_cached_probe_sees_into_folded_folders(bench):
    plain = fingerprint(subject_of(bench))
    assert plain == fingerprint(subject_of(bench, folding=False))
    executable = edited(f"{DEEP}/a.py", file(FILES[f"{DEEP}/a.py"].encode(), 0o755))
    for change in (shipped({f"{DEEP}/a.py": "a = 5"}), executable, CHANGES["an empty folder"]):
        assert plain != fingerprint(subject_of(bench, change))
        assert fingerprint(subject_of(bench, change)) == fingerprint(
            subject_of(bench, change, folding=False)
        )


@pytest.mark.parametrize("change", [{}, above("one/.wh.fast.so", "")], ids=["mounted", "merged"])
def test_a_root_holds_the_files_of_folded_folders(bench, change):
    def read(subject):
        layers, tree = subject.image.layers, subject.files.tree
        with held_rootfs(layers, bench.cache, tree=tree, mounted=True) as root:
            places = (top / f"{TWIN}/{DEEP}/a.py"[1:] for top in (root, *lower_folders(root)))
            return [place.read_text() for place in places if place.exists()]

    assert subject_of(bench, change).unfolding(read) == [FILES[f"{DEEP}/a.py"]]


@pytest.mark.parametrize(
    ("path", "what"), [(DEEP, folder()), ("one/other/b.py", file(b"b = 2\n", 0o644))]
)
def test_a_root_keeps_the_owners_of_what_would_be_folded(bench, path, what):
    def owners(subject):
        layers, tree = subject.image.layers, subject.files.tree
        with held_rootfs(layers, bench.cache, tree=tree, mounted=True) as root:
            return real_owners(root)

    subject = subject_of(bench, edited(path, replace(what, uid=7), TWIN))
    assert subject.unfolding(owners) == [(f"{TWIN}/{path}", 7, 0, what.mode)]


def test_layers_that_share_a_folder_are_unfolded_at_once_and_alone(bench):
    wheels = [Wheel(f"w{n}", {f"nvidia/include/{n}.h": ""}) for n in range(20)]
    venvs = {"app": [*wheels, Wheel("apart", {"apart/a.py": ""})]}
    subject = Subject(bench.profile(venvs), handmade(venvs), bench.cache, SILENT, False, True)
    assert subject.unfolding(lambda it: it.files.tree.nodes[f"{SITE}/apart"].entry.kind) == "folded"


def test_an_image_that_unfolds_layer_after_layer_is_soon_read_whole(bench):
    wheels = [Wheel(f"w{n}", {f"w{n}/in/a.py": "a"}) for n in range(20)]
    links = {f"srv/{n}": symlink(f"{SITE}/w{n}/in/a.py") for n in range(20)}
    image, tries = handmade({"app": wheels}, extra=[links]), []
    subject = Subject(bench.profile({"app": wheels}), image, bench.cache, SILENT, False, True)

    def follow(it):
        tries.append(it)
        return [it.files.tree.resolve(f"/srv/{n}") for n in range(20)]

    assert all(subject.unfolding(follow)) and len(tries) < 10
