import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from podbake.cli.console import AsJson, TerminalProgress, new_app, print_json, print_table
from podbake.core.text import printable
from podbake.fleet import operations
from podbake.fleet.spec import FleetSpec
from podbake.images.launch import parse_variable

app = new_app()
app.info.help = "Keep a warm floor of pods behind one address."

Name = Annotated[str, typer.Option(help="The fleet's name.", callback=lambda name: name.lower())]


class _Log(TerminalProgress):
    def note(self, message: str) -> None:
        with suppress(OSError):  # a closed terminal is no reason to leave the pods unwatched
            super().note(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(message, keep='')}")


def _command(verb: str, name: str) -> str:
    return f"`podbake fleet {verb}" + ("`" if name == "default" else f" --name {name}`")


def _option(text: str, metavar: str, field: str = "") -> Any:
    """None is every option's own default, so that one left out keeps its standing value."""
    default = field and f"  [default: {FleetSpec.model_fields[field].default}]"
    return typer.Option(help=text + default, metavar=metavar)


@app.command()
def up(
    image: Annotated[str | None, _option("An image in Docker or in a registry.", "REF")] = None,
    min_pods: Annotated[int | None, _option("The floor.", "N", "min_pods")] = None,
    max_pods: Annotated[int | None, _option("The most pods, if more than the floor.", "N")] = None,
    keep_warm: Annotated[int | None, _option("A floor while pages come.", "N", "keep_warm")] = None,
    keep_warm_for: Annotated[
        str | None, _option("How long that lasts after the last page.", "TIME", "keep_warm_for")
    ] = None,
    parallel_boots: Annotated[int | None, _option("Boots at once.", "N", "parallel_boots")] = None,
    boot_timeout: Annotated[
        str | None,
        _option("A pod that is not ready by then is terminated.", "TIME", "boot_timeout"),
    ] = None,
    idle_timeout: Annotated[
        str | None,
        _option("A pod above the target goes when idle this long.", "TIME", "idle_timeout"),
    ] = None,
    pages_per_pod: Annotated[int | None, _option("Pages in flight on a pod.", "N")] = None,
    provider: Annotated[str | None, _option("docker or runpod.", "NAME", "provider")] = None,
    network: Annotated[str | None, _option("Docker's network, such as host.", "NAME")] = None,
    gpu: Annotated[
        list[str] | None, _option("Docker: a card, or all. RunPod: a type. Repeatable.", "GPU")
    ] = None,
    volume: Annotated[list[str] | None, _option("A mount. Repeatable.", "SOURCE:/PATH")] = None,
    env: Annotated[
        list[str] | None, _option("A pod's variable; NAME alone copies ours.", "NAME[=VALUE]")
    ] = None,
    option: Annotated[
        list[str] | None, _option("RunPod: cloud, disk, registry, data-centers.", "KEY=VALUE")
    ] = None,
    host: Annotated[str | None, _option("The gateway's address.", "ADDRESS")] = None,
    port: Annotated[int | None, _option("The gateway's port.", "N")] = None,
    name: Name = "default",
) -> None:
    """Fill the floor and serve the gateway, until stopped.

    Stopping this leaves the pods running. Run it again to adopt them: options left out keep
    their values. Only `podbake fleet down` ends the pods.
    """
    options = _given(
        image=image,
        min_pods=min_pods,
        max_pods=max_pods,
        keep_warm=keep_warm,
        keep_warm_for=keep_warm_for,
        parallel_boots=parallel_boots,
        boot_timeout=boot_timeout,
        idle_timeout=idle_timeout,
        pages_per_pod=pages_per_pod,
        provider=provider,
        network=network,
        gpu=gpu,
        volume=volume,
        env=env and dict(map(parse_variable, env)),
        option=option and dict(pair.partition("=")[::2] for pair in option),
    )
    progress = _Log()
    operations.up(name, options, _given(host=host, port=port), progress)
    if pods := operations.status(name)["pods"]:
        progress.note(f"Pods still running: {len(pods)}. {_command('down', name)} ends them.")


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}


@app.command()
def status(name: Name = "default", as_json: AsJson = False) -> None:
    """Show each pod's state, age, load and cost."""
    report = operations.status(name)
    if as_json:
        return print_json(report)
    print(
        f"{report['image']} on {report['provider']}: {report['ready']} ready, "
        f"target {report['target']} ({report['target_reason']}), at most {report['max_pods']}"
    )
    print(f"Gateway: {', '.join(report['gateways']) or 'none; no controller is running'}")
    print(
        f"Queued pages: {report['queued_pages']}. "
        f"Cost: ${report['hourly_cost']:.2f} an hour, ${report['cost']:.2f} so far"
    )
    if report["pods"]:
        print()
        rows = [_row(pod, report["pages_per_pod"]) for pod in report["pods"]]
        print_table(("POD", "STATE", "AGE", "LOAD", "$/HOUR", "COST"), rows, right=4)
    remarks = _remarks(report)
    if report["pods"] and not report["gateways"]:
        adopt, end = _command("up", name), _command("down", name)
        remarks.append(f"These pods are still rented: {adopt} adopts them, and {end} ends them.")
    if remarks:
        print("", *(printable(line, keep="") for line in remarks), sep="\n")
    return None


def _row(pod: dict[str, Any], slots: int) -> tuple[str, ...]:
    state = pod["state"] + (" (orphan)" if pod["orphan"] else "")
    costs = f"{pod['hourly_cost']:.2f}", f"{pod['cost']:.2f}"
    return pod["name"], state, _duration(pod["age_s"]), f"{pod['load']}/{slots}", *costs


def _remarks(report: dict[str, Any]) -> list[str]:
    lines = [f"{pod['name']}: {pod['fault']}" for pod in report["pods"] if pod["fault"]]
    lines += [
        f"Lease {lease['name']}: {lease['pods']} pods for {_duration(lease['expires_in_s'])} more"
        for lease in report["leases"]
    ]
    lines += [
        f"Lost {pod['name']} {_duration(pod['ago_s'])} ago: {pod['fault']}"
        for pod in report["lost_pods"]
    ]
    if paused := report["renting_paused"]:
        wait = paused["retry_in_s"]
        until = "until the next `up`" if wait is None else f"for {_duration(wait)}"
        lines.append(f"Renting is paused {until}: {paused['reason']}")
    if report["listing_fault"]:
        lines.append(f"The provider's listing fails: {report['listing_fault']}")
    return lines


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(int(seconds), 0), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


@app.command()
def down(name: Name = "default") -> None:
    """Terminate every pod of the fleet, and stop its controllers."""
    if not operations.fleet_names():
        print("There is no fleet.")
        return
    operations.down(name, _Log())
    cost = operations.status(name)["cost"]
    print(f"Fleet {name} is down: nothing is rented." + (f" It cost ${cost:.2f}." if cost else ""))
