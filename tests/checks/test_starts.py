import io
import signal
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from podbake.checks import run_checks, trials
from podbake.checks.runner import Trial
from podbake.checks.subject import Subject
from podbake.core.platform import ARCHITECTURES, runs_natively
from podbake.core.progress import SILENT
from podbake.images import daemon, sandbox
from podbake.resolver.loader import BUILT_IN, load_profile
from tests.conftest import SHARED_CACHE
from tests.support.handmade import elf, handmade, owned, shell_base, waiver
from tests.support.layers import file, image_of, layer_of, symlink
from tests.support.profiles import TESSDATA_WAIVER

(NATIVE,) = filter(runs_natively, ARCHITECTURES.values())
(FOREIGN,) = set(ARCHITECTURES.values()) - {NATIVE}
ACCOUNTS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nshop:x:7:7::/home/shop:/bin/sh\n",
    "etc/group": "root:x:0:\nshop:x:7:\nstaff:x:50:shop\n",
}


def script(text):
    return file(text.encode(), 0o755)


def image_with(layer, architecture=NATIVE, **config):
    base = [{**shell_base(), **ACCOUNTS}]
    return handmade({}, base=base, extra=[layer], config=config, architecture=architecture.name)


def starts(bench, image, text="format = 2", **options):
    profile = bench.profile({}, head=text)
    return run_checks(profile, image, bench.cache, only=["starts"], **options).results[0]


def messages(result):
    return "\n".join(finding.message for finding in result.findings)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (script("#!/bin/sh -e\n"), ""),
        (script("#! /bin/env sh\n"), ""),
        (script("#!/bin/env -S sh -e\n"), ""),
        (symlink("/bin/sh"), ""),
        (script("#!/bin/sh\r\n"), "Windows line endings"),
        (script("\ufeff#!/bin/sh\n"), "does not begin with #!"),
        (script("#!/bin/bash\n"), "no interpreter: /bin/bash is missing"),
        (script("#!/bin/env node\n"), "no interpreter: node is not on the image's PATH"),
        (script("#!/app/go\n"), "names no program"),
        (file(b"#!/bin/sh\n", 0o644), "/app/go has mode 644"),
        (file(b"#!/bin/sh\n", 0o711), "cannot be read by its interpreter"),
        (file(elf(machine=FOREIGN.elf_machine), 0o755), "for another processor"),
        (file(elf(interpreter="/musl", machine=NATIVE.elf_machine), 0o755), "the loader /musl"),
    ],
)
def test_a_command_is_judged_from_its_file(bench, program, expected):
    result = starts(bench, image_with({"app/go": program}, Cmd=["/app/go"], User="shop"))
    assert expected in messages(result) and bool(expected) == bool(result.findings)


@pytest.mark.parametrize(
    ("config", "place", "expected"),
    [
        ({"Cmd": ["uvicorn"]}, "Cmd", "uvicorn is not on the image's PATH"),
        ({"Cmd": ["sh"], "Env": ["PATH=/app:$PATH"]}, "Cmd", "nothing expands its `$`"),
        ({"Entrypoint": ["/bin"], "Cmd": ["--help"]}, "Entrypoint", "/bin is not a file"),
        ({"Healthcheck": {"Test": ["CMD", "curl"]}}, "Healthcheck", "curl is not on"),
        ({"User": "nobody"}, "User", "no user or group nobody"),
        ({"User": "shop:none"}, "User", "no user or group shop:none"),
        ({"WorkingDir": "/app"}, "WorkingDir", "/app is missing"),
        ({"WorkingDir": "/bin/sh"}, "WorkingDir", "/bin/sh is a file"),
    ],
)
def test_each_fault_of_the_config_has_a_waiver_of_its_own(bench, config, place, expected):
    image = image_with({}, **config)
    (finding,) = (result := starts(bench, image, static=True)).findings
    assert finding.path == f"/@config/{place}" and expected in finding.message
    pasted = f"format = 2\n{result.remedies[0].text}"
    assert starts(bench, image, pasted, static=True).status == "passed"
    assert starts(bench, image, "format = 2\n" + waiver("starts", "/@run")).status == "failed"


def test_copied_links_and_what_format_1_may_count_on(bench):
    links = {"out": "../common/x.py", "weights": "/weights", "log": "/dev/stdout", "db": "/data/db"}
    layer = {f"app/{name}": symlink(target) for name, target in links.items()}
    image = image_with(layer, Cmd=["sh"], Volumes={"/data": {}}, WorkingDir="/work")
    old, new = starts(bench, image, "format = 1"), starts(bench, image)
    assert messages(old) == "/app/out is a link to /common/x.py, which is missing"
    assert [note.path for note in old.notes] == ["/@config/WorkingDir", "/app/weights"]
    assert sorted(each.path for each in new.findings) == [
        *("/@config/WorkingDir", "/app/out", "/app/weights")
    ]


def served(program, check="test -e /tmp/up", **config):
    health = {"Test": ["CMD-SHELL", check], "Interval": 10**6, "Retries": 1}
    config = {"Cmd": ["sh", "-c", program], "User": "shop", "Healthcheck": health, **config}
    return image_with({}, **config)


SERVER = "trap exit {}; sleep 0.3; : > /tmp/up; sleep 600 & wait"


@pytest.mark.image
@pytest.mark.parametrize("name", ["QUIT", "HUP"])
def test_a_signal_that_the_caller_ignores_still_stops_the_container(bench, name):
    """As under nohup, or in a script's background."""
    before = signal.signal(number := signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    try:
        assert starts(bench, served(SERVER.format(name), StopSignal=name)).status == "passed"
    finally:
        signal.signal(number, before)


@pytest.mark.image
def test_a_healthcheck_must_turn_healthy_and_the_container_stop(bench, either_runner, monkeypatch):
    assert starts(bench, served(SERVER.format("TERM"))).status == "passed"
    assert starts(bench, served(SERVER.format("QUIT"), StopSignal="SIGQUIT")).status == "passed"
    ended = messages(starts(bench, served("echo no database; exit 3")))
    assert ended == "it did not stay up: it exited with status 3\n  no database"
    monkeypatch.setattr(trials, "STOP_S", 1)
    assert "did not stop within 1 s of SIGTERM" in messages(starts(bench, served(SERVER.format(2))))
    monkeypatch.setattr(trials, "LEAST_START_S", 0)
    sick = starts(bench, served(SERVER.format("TERM"), "echo refused; false"))
    assert messages(sick).endswith("its healthcheck exited with status 1\n  refused")
    hangs = {"Test": ["CMD", "sleep", "600"], "Interval": 10**6, "Timeout": 10**8}
    assert "did not finish" in messages(starts(bench, served("sleep 600", Healthcheck=hangs)))


def test_a_waived_run_is_left_out_and_excuses_nothing_else(bench, monkeypatch):
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "no user namespaces")
    monkeypatch.setattr(daemon, "connect", lambda: None)
    assert starts(bench, served("false")).status == "not run"
    assert starts(bench, served("false"), static=True).unrun
    waiving = "format = 2\n" + waiver("starts", "/@run/healthcheck")
    result = starts(bench, served("false"), waiving)
    assert (result.status, len(result.waived)) == ("passed", 1)
    assert starts(bench, served("false", User="nobody"), waiving).status == "failed"


def test_without_qemu_another_processors_image_is_not_run(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "qemu", lambda _: None)
    monkeypatch.setattr(sandbox, "_SYSCTL", tmp_path)
    monkeypatch.setattr(daemon, "connect", lambda: None)
    layer = {"go": file(elf(machine=FOREIGN.elf_machine), 0o755)}
    image = image_with(layer, FOREIGN, Cmd=["/go"], Healthcheck={"Test": ["CMD", "/go"]})
    assert starts(bench, image, static=True).status == "passed"
    result = starts(bench, image)
    assert result.status == "not run" and "qemu" in result.summary


@pytest.mark.image
def test_with_qemu_it_runs(bench):
    exit_3 = {"arm64": "600080d2a80b80d2010000d4", "amd64": "bf03000000b83c0000000f05"}
    program = b"\x7fELF\2\1\1".ljust(16, b"\0")
    shape = (2, FOREIGN.elf_machine, 1, 0x400000 + 120, 64, 0, 0, 64, 56, 1, 64, 0, 0)
    program += struct.pack("<HHIQQQIHHHHHH", *shape)
    program += struct.pack("<IIQQQQQQ", 1, 5, 0, 0x400000, 0x400000, 132, 132, 0x10000)
    layer = {"go": file(program + bytes.fromhex(exit_3[FOREIGN.name]), 0o755)}
    image = image_with(layer, FOREIGN, Cmd=["/go"], Healthcheck={"Test": ["CMD", "/go"]})
    assert messages(starts(bench, image)) == "it did not stay up: it exited with status 3"


@pytest.mark.image
def test_a_runtime_that_cannot_boot_fails_unless_format_1_never_starts_it(workshop):
    workshop.wheel("app")
    venv = f'[venv.main]\nrequirements = ["app"]\n{TESSDATA_WAIVER}'
    workshop.profile("app", f"runtime = true\n{venv}")
    failed = workshop.run("build", "app")
    assert failed.status == 1 and "does not boot in the venv main" in failed.out
    workshop.profile("app", f'runtime = true\ncmd = ["python", "-V"]\n{venv}')
    passed = workshop.run("build", "app")
    assert passed.status == 0 and "does not boot in the venv main" in passed.out


@pytest.mark.image
def test_a_runtime_whose_tesseract_cannot_read_fails(built_image):
    image = built_image("lite")
    spoilt = layer_of({"usr/share/tesseract-ocr/5/tessdata/eng.traineddata": "cut short"})
    image = image_of([*image.layers, spoilt], image.config["config"])
    report = run_checks(load_profile(BUILT_IN / "lite"), image, SHARED_CACHE, only=["starts"])
    assert "/v1/ocr answered" in messages(report.results[0])


REPORT = """
while read -r key value; do
  case $key in Uid:|Gid:|Umask:) echo $key $value; esac
done < /proc/self/status
echo $$ $PWD $HOME
for path in /data /data/note /app /tmp /; do
  for right in r w x; do test -$right $path && echo $right $path; done
done
(echo more >> /data/note) 2> /dev/null && echo wrote
exit 42
"""
OWNERS = st.sampled_from([(0, 0), (7, 7), (0, 50), (9, 9)])
MODES = st.sampled_from([0o755, 0o755, 0o775, 0o750, 0o700, 0o644, 0o711])
OPENINGS = st.sampled_from(["#!/bin/sh", "#!/bin/sh", "#!/bin/env sh", "#!/bin/sh\r", "#!/no", ""])
FILES = st.fixed_dictionaries(
    {
        "/app": st.tuples(st.none(), st.sampled_from([0o755, 0o775, 0o750]), OWNERS),
        "/app/go": st.tuples(OPENINGS.map(lambda line: line + REPORT), MODES, OWNERS),
        "/data": st.tuples(st.none(), MODES, OWNERS),
        "/data/note": st.tuples(st.just("note"), MODES, OWNERS),
    }
)
CONFIGS = st.fixed_dictionaries(
    {
        "User": st.sampled_from(["shop", "", "7:9", "9", "shop:staff"]),
        "WorkingDir": st.sampled_from(["/app", "/", "/new"]),
        "Cmd": st.sampled_from([["/app/go"], ["go"], ["./go"]]),
        "Env": st.sampled_from([["PATH=/bin:/app"], ["PATH=/app:/bin", "HOME=/tmp"], []]),
    }
)


@pytest.mark.image
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(files=FILES, config=CONFIGS)
def test_the_sandbox_docker_and_the_files_give_one_verdict(bench, docker_host, files, config):
    image, profile = image_with(owned(files), **config), bench.profile({}, head="format = 1")

    def seen(container):
        return container.output() if container.wait(600) == 42 else "no start"

    def run():
        with Subject(profile, image, bench.cache, SILENT, runs_code=True) as subject:
            return subject.runner.faults("", [Trial("", config["Cmd"], seen, None, None)])

    in_sandbox = run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", docker_host)
        patch.setattr(sandbox, "why_unavailable", lambda: "no user namespaces")
        assert run() == in_sandbox
    assert bool(bench.result("starts", profile, image).findings) == (in_sandbox == ["no start"])


@pytest.mark.image
def test_an_image_that_docker_built_on_ours_is_judged_whole(workshop, docker_host, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    workshop.wheel("app")
    workshop.simple("app", more=TESSDATA_WAIVER)
    daemon.load(workshop.bake(), "podbake-under:1")
    lines = ["FROM podbake-under:1", "USER 0", "RUN chmod 700 /srv && python -Oc 'import app'"]
    client = daemon.connect()

    def checked(*more):
        recipe = io.BytesIO("\n".join([*lines, *more]).encode())
        client.images.build(fileobj=recipe, tag="podbake-over:1", network_mode="none", rm=True)
        return workshop.run("check", "--image", "podbake-over:1")

    assert checked().status == 0
    failed = checked("RUN echo A=1 > /srv/.env && rm /opt/podbake/venvs/app/lib/*/*/app/*.py")
    assert failed.status == 1 and "/srv/.env is a" in failed.out and "app lists it" in failed.out
    client.images.remove("podbake-over:1"), client.images.remove("podbake-under:1")
