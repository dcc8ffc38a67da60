"""An image's environment variables, which its steps see too."""

from collections.abc import Mapping

from podbake.core.manifest import DATA_PATH, PYTHONS_PATH
from podbake.images.image import SYSTEM_PATH
from podbake.resolver.freshness import require_current
from podbake.resolver.profile import Profile
from podbake.resolver.profile_reading import unknown_name
from podbake.resolver.templates import expand, literal
from podbake.resolver.torch import is_cuda_package

# Where GKE and its kin mount the node's driver.
_DRIVER = "/usr/local/nvidia"


def _uses_cuda(profile: Profile) -> bool:
    return any(
        venv.torch not in (None, "cpu") or any(map(is_cuda_package, require_current(venv).pins))
        for venv in profile.venvs.values()
    )


def _joined(*parts: str) -> str:
    return ":".join(dict.fromkeys(folder for part in parts for folder in part.split(":") if folder))


def environment_of(
    profile: Profile, inherited: Mapping[str, str], *, venvs: bool = True
) -> dict[str, str]:
    """`inherited` is a pulled base's. Without `venvs`, it is as before they are there."""
    found = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **inherited}
    baked = [venv for venv in profile.venvs.values() if venv.bake and venvs]
    first = [f"{venv.path}/bin" for venv in baked if venv.name == "main" or len(baked) == 1]
    last: list[str] = []
    for python in (each for each in profile.pythons if each not in profile.base.pythons):
        (first if python == profile.base.target.python else last).append(
            f"{PYTHONS_PATH}/{python}/bin"
        )
    if venvs and _uses_cuda(profile):
        last.append(f"{_DRIVER}/bin")
        libraries = found.get("LD_LIBRARY_PATH", "")
        found["LD_LIBRARY_PATH"] = _joined(libraries, f"{_DRIVER}/lib", f"{_DRIVER}/lib64")
        # What NVIDIA's container runtime reads.
        found.setdefault("NVIDIA_VISIBLE_DEVICES", "all")
        found.setdefault("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
    found["PATH"] = _joined(*first, found["PATH"], *last)
    # Libraries ask for a user's name and home, and format 1 gives the user no account.
    if profile.format == 1 and (not profile.user or profile.user[0].isdigit()):
        found |= {"USER": "podbake", "HOME": "/tmp"}
    if profile.runtime:
        found |= {"PODBAKE_DATA": DATA_PATH, "HOME": f"{DATA_PATH}/home"}
    for name, template in profile.env_templates:
        try:
            found[name] = expand(template, {**found, **profile.args}, lenient=not venvs)
        except KeyError as unknown:
            raise unknown_name(profile.path, unknown) from None
    # A program may have set `env` itself.
    templated = dict(profile.env_templates)
    return found | {
        name: value
        for name, value in profile.env.items()
        if templated.get(name) not in (value, literal(value))
    }
