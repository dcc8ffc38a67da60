"""No weights, secrets or settings: in any layer, hidden or not, or in the image's config."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from podbake.checks.report import CONFIG_PATH, Finding, Verdict
from podbake.checks.rules._authorship import Authorship, is_for_tests
from podbake.checks.scan import rules_digest
from podbake.checks.scan.configs import config_kind
from podbake.checks.scan.facts import LayerIndex
from podbake.checks.scan.secrets import SecretSearch, is_unmistakable, secret_in_setting
from podbake.checks.subject import Subject
from podbake.core.cache import Cache, key_of
from podbake.core.text import counted
from podbake.images.contents import CHUNK, read_layer
from podbake.images.image import Image, Layer

_QUOTES = "\"'\\"
_SETTING_NAME = re.compile(
    r"(PIP|UV)_\w*(INDEX|FIND_LINKS|_HOST|CONFIG_FILE|CERT|PROXY)\w*|DOCKER_(HOST|CONFIG|AUTH\w*)"
    r"|PODBAKE_(?!DATA$)\w+|(HTTPS?|ALL)_PROXY|NETRC",
    re.IGNORECASE,
)
_STEPS = "steps"


def weights(subject: Subject) -> Verdict:
    findings = list(_marked(subject, lambda layer: layer.weights, "is"))
    return Verdict(_scope(subject), findings, "Leave it out, and mount it on the pod.")


def secrets(subject: Subject) -> Verdict:
    authorship = Authorship(subject)
    stored = {layer.digest: layer for layer in subject.image.layers}

    def held(layer: LayerIndex) -> dict[int, str]:
        own = authorship.own_among_libraries(layer)
        again = _search_again(stored[layer.digest], own, subject.cache)
        marks = {
            number: found
            for number, found in layer.secrets.items()
            if is_unmistakable(found) or not authorship.is_third_party(layer, number)
        }
        return {n: it for n, it in again.items() if not authorship.is_third_party(layer, n)} | marks

    findings = list(_marked(subject, held, "holds"))
    findings += dict.fromkeys(  # NAME=VALUE is judged both whole and in its parts
        Finding(f"the image's config holds {kind} in {place}", f"{CONFIG_PATH}/{place}")
        for place, name, value in _settings(subject.image)
        if (kind := secret_in_setting(name, value, in_use=place != _STEPS))
    )
    hint = "Take it out, revoke it if the image was shared, and give it to the pod."
    return Verdict(f"{_scope(subject)}, and the config", findings, hint)


def configs(subject: Subject) -> Verdict:
    findings = list(_marked(subject, _config_files, "is"))
    findings += [
        Finding(f"the image's config sets {name}", f"{CONFIG_PATH}/{place}")
        for place, name, value in _settings(subject.image)
        if place.startswith("Env/") and value and _SETTING_NAME.fullmatch(name)
    ]
    hint = "Give settings to the pod when it starts."
    return Verdict(f"{_scope(subject)}, and the config", findings, hint)


def _scope(subject: Subject) -> str:
    return f"every file of {counted(len(subject.files.layers), 'layer')}"


def _search_again(layer: Layer, numbers: list[int], cache: Cache) -> dict[int, str]:
    """A layer's index took these for a library's files, as it cannot know who made them."""
    if not numbers:
        return {}
    key = key_of(layer.digest, layer.diff_id, numbers, rules_digest("scan"))
    if (found := cache.recall("own-secrets", key)) is None:
        found, wanted = [], set(numbers)
        for number, (entry, content) in enumerate(read_layer(layer)):
            if number in wanted:
                search = SecretSearch(entry.path, chunk := content.read(CHUNK), own=True)
                while chunk:
                    search.feed(chunk)
                    chunk = content.read(CHUNK)
                found += [(number, search.found)] if search.found else []
        cache.remember("own-secrets", key, found)
    return dict(found)


def _config_files(layer: LayerIndex) -> dict[int, str]:
    return {
        number: kind
        for number, entry in enumerate(layer.entries)
        if (entry.size or entry.link) and (kind := config_kind(entry.path))
        # Many a project keeps npm's switches there, and no login.
        if not entry.path.endswith("/.npmrc") or entry.link or number in layer.secrets
    }


def _marked(
    subject: Subject, marks_of: Callable[[LayerIndex], dict[int, str]], verb: str
) -> Iterator[Finding]:
    """A finding for each name of each marked file, so that a waiver covers only its own path."""
    tree, authorship = subject.files.tree, Authorship(subject)
    for position, layer in enumerate(subject.files.layers):
        marks = marks_of(layer)
        by_path = {layer.entries[number].path: number for number in marks}
        for number, entry in enumerate(layer.entries if marks else ()):
            source = by_path.get(entry.link, number) if entry.kind == "hardlink" else number
            if kind := marks.get(source):
                node = tree.find(entry.path)
                hidden = entry.kind == "file" and not (node and node.layer == position)
                where = f" (hidden, but still shipped in layer {position + 1})" if hidden else ""
                note = is_for_tests(entry.path) and authorship.is_third_party(layer, source)
                why = ", for its package's tests or samples" if note else ""
                yield Finding(f"{entry.path} {verb} {kind}{why}{where}", entry.path, note=note)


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
        texts = [str(step.get(key, "")) for key in ("created_by", "comment")]
        # A waiver for a profile's step must outlast its layer's position.
        place = _STEPS if texts[0].startswith("podbake: step:") else f"history/{number}"
        commands[place] = [*commands.get(place, ()), *texts]
    for place, arguments in commands.items():
        for before, word in pairwise(["", *" ".join(arguments).split()]):
            name, assigned, value = word.partition("=")
            yield place, "", word
            # A shell's quotes are no part of a value, and would hide that "$TOKEN" is a variable.
            if assigned:
                yield place, name, value.strip(_QUOTES)
            elif before.startswith("--") and not word.startswith("-"):
                yield place, before, word.strip(_QUOTES)
