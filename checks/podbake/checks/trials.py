"""Starting a container and seeing it through to its end, as an engine would."""

import signal
import time
from collections.abc import Sequence
from functools import partial

from podbake.checks.runner import Trial, describe, last_lines
from podbake.core.manifest import BOOT_COMMAND
from podbake.core.platform import runs_natively
from podbake.images.image import Image, ImageConfig
from podbake.images.launch import Outcome, Running

LEAST_START_S = 60.0  # a build's host may be far busier than a pod's
STOP_S = 30.0  # what Kubernetes allows
_BOOT_S = 300.0
_SETTLE_S = 1.0
_QEMU_SLOWER = 10
_TOKEN = "podbake-check"
# Whatever the image sets, the server is then where the client looks for it.
_SERVER = {"PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": "8000", "PODBAKE_API_TOKEN": _TOKEN}
_SERVER |= {"PODBAKE_TLS_CERT": "", "PODBAKE_TLS_KEY": ""}
_ASK = f"""\
import http.client, io, json, sys, time
def ask(method, path, body=None, headers={{}}):
    server = http.client.HTTPConnection("127.0.0.1", 8000)
    server.request(method, path, body, {{"Authorization": "Bearer {_TOKEN}", **headers}})
    reply = server.getresponse()
    if reply.status != 200:
        sys.exit(f"{{path}} answered {{reply.status}}: {{reply.read().decode()}}")
    return json.load(reply)
while True:
    try:
        ask("GET", "/healthz")
        break
    except ConnectionError:
        time.sleep(0.1)
ask("GET", "/v1/status")
"""
_READ_A_PAGE = r"""
from PIL import Image, ImageDraw
page, png = Image.new("L", (900, 200), 255), io.BytesIO()
ImageDraw.Draw(page).text((50, 70), "This image can read a page", 0, font_size=48)
page.save(png, "PNG")
parts = (
    (b'"engine"', b"tesseract"), (b'"lang"', b"eng"), (b'"file"; filename="a.png"', png.getvalue())
)
form = b"".join(
    b"--edge\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n" % part for part in parts
)
kind = {"Content-Type": "multipart/form-data; boundary=edge"}
text = ask("POST", "/v1/ocr", form + b"--edge--\r\n", kind)["text"]
if "can read a page" not in text:
    sys.exit(f"tesseract read {text!r}")
"""


def is_emulated(image: Image) -> bool:
    return not runs_natively(image.architecture)


def healthcheck(
    settings: ImageConfig, command: Sequence[str], venv: str | None, emulated: bool
) -> Trial:
    def seconds(key: str, default: float) -> float:
        return float(settings.healthcheck.get(key, 0) / 1e9 or default)

    slack = _QEMU_SLOWER if emulated else 1
    retries = settings.healthcheck.get("Retries") or 3
    allowed = max(LEAST_START_S, seconds("StartPeriod", 0) + retries * seconds("Interval", 30))
    stop = settings.stop_signal or "SIGTERM"
    limits = (allowed * slack, seconds("Timeout", 30) * slack, STOP_S * slack)
    judge = partial(_turns_healthy, tuple(command), stop, *limits)
    return Trial("its healthcheck", settings.command(()), judge, venv, judge.args)


def runtime(reads: bool, emulated: bool) -> Trial:
    slack = _QEMU_SLOWER if emulated else 1
    judge = partial(_answers, _ASK + _READ_A_PAGE * reads, _BOOT_S * slack, STOP_S * slack)
    title = "the runtime, reading a page" if reads else "the runtime"
    return Trial(title, BOOT_COMMAND, judge, "main", judge.args, _SERVER)


def _turns_healthy(
    command: Sequence[str],
    stop: str,
    allowed: float,
    timeout: float,
    stop_s: float,
    container: Running,
) -> str | None:
    """Asks sooner and more often than an engine would, but for as long."""
    deadline, pause = time.monotonic() + allowed, 0.1
    while True:
        answer = container.execute(command, timeout)
        # A program that ends at once can outlast a check that asks nothing of it.
        status = container.wait(_SETTLE_S if answer.status == 0 else pause)
        if status is not None:
            return f"it did not stay up: it {describe(Outcome(status, container.output()))}"
        if answer.status == 0:
            return _stops(container, stop, stop_s)
        if time.monotonic() > deadline:
            return (
                f"it did not turn healthy in {allowed:.0f} s: its healthcheck "
                f"{describe(answer, timeout)}{_log(container)}"
            )
        pause = min(pause * 1.5, 3.0)


def _answers(client: str, timeout: float, stop_s: float, container: Running) -> str | None:
    answer = container.execute([BOOT_COMMAND[0], "-c", client], timeout)
    if answer.status == 0:
        return _stops(container, "SIGTERM", stop_s)
    if (status := container.wait(_SETTLE_S)) is not None:
        outcome = Outcome(status, container.output())
        return f"the runtime does not boot in the venv main: it {describe(outcome)}"
    return f"the runtime's client {describe(answer, timeout)}{_log(container)}"


def _stops(container: Running, name: str, allowed: float) -> str | None:
    number = _signal_number(name)
    if number is None:
        return f"its stop signal, {name}, is no signal"
    # Again and again, as process 1 loses a signal that comes before its handler.
    for _ in range(max(1, round(allowed))):
        container.signal(number)
        if container.wait(1.0) is not None:
            return None
    return (
        f"it did not stop within {allowed:.0f} s of {name}. Process 1 gets only the signals that "
        "it handles, and a shell passes none on unless it starts the program with `exec`"
    )


def _signal_number(name: str) -> int | None:
    """As Docker reads it: 15, TERM, SIGTERM or SIGRTMIN+3."""
    if name.isdecimal():
        return int(name)
    base, _, offset = name.upper().removeprefix("SIG").partition("+")
    number = signal.Signals.__members__.get(f"SIG{base}")
    return number + int(offset or 0) if number and (offset or "0").isdecimal() else None


def _log(container: Running) -> str:
    lines = last_lines(container.output())
    return "\n  ".join(["\nThe container's last words:", *lines]) if lines else ""
