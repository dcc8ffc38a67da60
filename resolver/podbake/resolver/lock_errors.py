"""Why a resolution failed, in the profile's own terms, and what to do next."""

import re

from packaging.utils import canonicalize_name

from podbake.core.errors import InputError, PodbakeError
from podbake.core.text import redact
from podbake.resolver.compiling import build_packages_hint
from podbake.resolver.credentials import login_prefix
from podbake.resolver.locate import SUPPLY_HINT
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Venv
from podbake.resolver.torch import TorchBinding, is_flavour
from podbake.resolver.uvtool import UvError

_OPENCV = re.compile(r"opencv-(contrib-)?python(-headless)?")


def _torch_hint(venv: Venv, names: list[str], binding: TorchBinding) -> str:
    limits = "; ".join(line for line in binding.constraints if re.split(r"\W", line)[0] in names)
    offered = f"+{venv.torch} builds on offer" if is_flavour(venv.torch) else "CUDA builds"
    return (
        f'podbake added {limits}, as torch = "{venv.torch}" allows only the {offered}. Ask for one '
        "of those, choose another flavour, or supply it through PODBAKE_TORCH_INDEX or find-links."
    )


def _input_hint(venv: Venv, error: UvError, binding: TorchBinding, held: Lock | None) -> str | None:
    def mentioned(name: str) -> bool:
        return re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", said) is not None

    python, said = venv.target.python, error.message
    if "Failed to build" in said or "Failed to download and build" in said:
        return build_packages_hint(venv, said)
    if "No solution found" not in said:
        return None
    if re.search(r"\b40[13]\b", said):
        bound = binding.sources.bound.values()
        named = (index.name for index in bound if index.url.rstrip("/") in said)
        prefix = login_prefix(next(named, "NAME"))
        return (
            f"The index wants a login. Set {prefix}_USERNAME and {prefix}_PASSWORD, "
            "or add it to ~/.netrc."
        )
    if absent := re.search(r"([\w.-]+) was not found in the", said):
        index = binding.sources.bound.get(absent[1])
        if index:
            return f"Index {index.name} lacks {absent[1]}: check its `url`, and `sources`."
        return (
            f"Check the spelling of {absent[1]}. If it has an index of its own, declare "
            "[index.NAME] and bind it with `sources`; for a folder of wheels, use `find-links`."
        )
    filtered = re.search(r"`([\w.-]+)` was filtered by `exclude-newer`", said)
    warned = re.findall(r"`(\S+?)-\d\S*` is missing an upload date", error.output)
    undated = [str(canonicalize_name(name)) for name in warned]
    if "no publish time" in said or (filtered and filtered[1] in undated):
        indexes = (*binding.sources.pip_indexes, *binding.sources.uv_indexes)
        urls = ", ".join(redact(index.url) for index in indexes) or "the default index"
        return (
            f"`released-before` needs upload dates, and one of these states none: {urls}. Lock "
            "against an index that does, or pin the versions with `constraints` instead."
        )
    if venv.released_before and "exclude-newer" in said:
        return f"Nothing that fits was released before {venv.released_before}: move that date."
    limited = {re.split(r"\W", line)[0] for line in binding.constraints}
    if names := sorted(filter(mentioned, limited)):
        return _torch_hint(venv, names, binding)
    if re.search(r"does not satisfy Python|requires Python", said):
        return (
            f"The venv has Python {python}. Set `python` under [base], or ask for another release."
        )
    if re.search(r"matching Python (ABI|implementation|version) tag", said):
        return f"It has no wheel for Python {python}: set `python` under [base]. Or: {SUPPLY_HINT}"
    if re.search(r"no (usable )?wheels|no source distribution", said):
        return SUPPLY_HINT
    if missing := re.search(
        r"there is no version of ([\w.-]+)|only ([\w.-]+)\S* is available", said
    ):
        name = missing[1] or missing[2]
        return f"Ask for a release that exists; `pip index versions {name}` lists them."
    if held and any(map(mentioned, held.pins)):
        return (
            "The project's lock fixes those versions. Add the requirement to the project instead."
        )
    return (
        "Loosen one of these, overrule a package's own limit with `overrides`, or move one of them "
        "to a venv of its own."
    )


def explain(venv: Venv, error: UvError, binding: TorchBinding, held: Lock | None) -> PodbakeError:
    """From what uv said. `held` is the project's own lock, if the venv adds to one."""
    hint = _input_hint(venv, error, binding, held)
    # Its hints name options of uv's that podbake chose, and that the user cannot give.
    options = "--no-build|--no-index|--prerelease|exclude-newer"
    shown = re.sub(rf"\n+\s*hint: [^\n]*`({options})[^\n]*", "", error.message)
    message = f"{venv.profile_path}: venv {venv.name}: {shown}"
    if hint:
        return InputError(message, hint)
    return PodbakeError(message, "Check the network, and the index that pip or uv is set to.")


def opencv_warning(venv: Venv, lock: Lock) -> str | None:
    found = sorted(filter(_OPENCV.fullmatch, lock.pins), key=lambda name: "headless" not in name)
    if len(found) < 2:
        return None
    chains = " and ".join(" -> ".join(lock.chain(name)) for name in found)
    others = ", ".join(f'"{name}"' for name in found[1:])
    return (
        f"venv {venv.name} has several OpenCVs, which overwrite each other's cv2: {chains}. "
        f"Keep one, as with exclude = [{others}]."
    )
