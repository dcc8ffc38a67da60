"""No weights, secrets or settings: in any layer, hidden or not, or in the image's config."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from podbake.checks.report import Finding, Verdict
from podbake.checks.scan.configs import config_kind
from podbake.checks.scan.index import LayerIndex
from podbake.checks.scan.secrets import secret_in_setting
from podbake.checks.subject import Subject
from podbake.core.text import counted
from podbake.images.image import Image

# Stands for the image's config in a waiver's path, as in /@config/Env/NAME.
CONFIG_PATH = "/@config"
_SETTING_NAME = re.compile(
    r"(PIP|UV)_\w*(INDEX|FIND_LINKS|_HOST|CONFIG_FILE|CERT|PROXY)\w*|DOCKER_(HOST|CONFIG|AUTH\w*)"
    r"|PODBAKE_(?!DATA$)\w+|(HTTPS?|ALL)_PROXY|NETRC",
    re.IGNORECASE,
)
_WAIVE = "or add a [[waiver]] with its reason."


def weights(subject: Subject) -> Verdict:
    findings = list(_marked(subject, lambda layer: layer.weights, "is"))
    return Verdict(_scope(subject), findings, f"Mount it on the pod and `prune` it here, {_WAIVE}")


def secrets(subject: Subject) -> Verdict:
    findings = list(_marked(subject, lambda layer: layer.secrets, "holds"))
    findings += [
        Finding(f"the image's config holds {kind} in {place}", f"{CONFIG_PATH}/{place}")
        for place, name, value in _settings(subject.image)
        if (kind := secret_in_setting(name, value))
    ]
    hint = f"Take it out, revoke it if the image was shared, and give it to the pod; {_WAIVE}"
    return Verdict(f"{_scope(subject)}, and the config", findings, hint)


def configs(subject: Subject) -> Verdict:
    findings = list(_marked(subject, _config_files, "is"))
    findings += [
        Finding(f"the image's config sets {name}", f"{CONFIG_PATH}/{place}")
        for place, name, value in _settings(subject.image)
        if place.startswith("Env/") and value and _SETTING_NAME.fullmatch(name)
    ]
    hint = f"Give settings to the pod when it starts, {_WAIVE}"
    return Verdict(f"{_scope(subject)}, and the config", findings, hint)


def _scope(subject: Subject) -> str:
    return f"every file of {counted(len(subject.files.layers), 'layer')}"


def _config_files(layer: LayerIndex) -> dict[int, str]:
    return {
        number: kind
        for number, entry in enumerate(layer.entries)
        if (entry.size or entry.link) and (kind := config_kind(entry.path))
    }


def _marked(
    subject: Subject, marks_of: Callable[[LayerIndex], dict[int, str]], verb: str
) -> Iterator[Finding]:
    """A finding for each name of each marked file, so that a waiver covers only its own path."""
    tree = subject.files.tree
    for position, layer in enumerate(subject.files.layers):
        marks = marks_of(layer)
        by_path = {layer.entries[number].path: kind for number, kind in marks.items()}
        for number, entry in enumerate(layer.entries if marks else ()):
            if kind := marks.get(number) or (entry.kind == "hardlink" and by_path.get(entry.link)):
                node = tree.find(entry.path)
                hidden = entry.kind == "file" and not (node and node.layer == position)
                where = f" (hidden, but still shipped in layer {position + 1})" if hidden else ""
                yield Finding(f"{entry.path} {verb} {kind}{where}", entry.path)


def _settings(image: Image) -> Iterator[tuple[str, str, str]]:
    """Each piece of text in the config: its place, the name that it is given, and itself."""
    config = image.settings
    for pair in config.env:
        name, _, value = pair.partition("=")
        yield f"Env/{name}", name, value
    for name, value in config.labels.items():
        yield f"Labels/{name}", name, str(value)
    commands: dict[str, Sequence[str]] = {"Entrypoint": config.entrypoint, "Cmd": config.cmd}
    commands["Healthcheck"] = config.healthcheck.get("Test") or []
    for number, step in enumerate(image.config.get("history") or ()):
        commands[f"history/{number}"] = [
            str(step.get(key, "")) for key in ("created_by", "comment")
        ]
    for place, arguments in commands.items():
        for before, word in pairwise(["", *" ".join(arguments).split()]):
            name, assigned, value = word.partition("=")
            yield place, "", word
            if assigned:
                yield place, name, value
            elif before.startswith("--") and not word.startswith("-"):
                yield place, before, word
