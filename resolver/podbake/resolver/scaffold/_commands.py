"""What the commands of a Dockerfile's RUN come to in a profile."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from podbake.resolver.scaffold._draft import Draft, extend, spelt
from podbake.resolver.scaffold._requirements import torch_flavour
from podbake.resolver.scaffold._stages import Stage

STEP = "[[step]] run"
_ONLINE_STEP = f"{STEP}, with network = true"
_INDEX = "[index.NAME], with requirements and sources"
_COMMAND = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'[^']*+'|\\.|(?<!&)&(?!&)|[^\\;&\n])+""", re.S)
_COMPOUND = re.compile(r"(if|for|while|until|case)\s|[({]")
_QUIETING = re.compile(r"\s[12&]?>\s*(/dev/null|&1)|\|\|\s*(true|:)$")
_QUOTED = re.compile(r""""(?:\\.|[^"\\])*+"|'[^']*+'""")
# What only serves the tools that podbake replaces, or tidies up after them.
_NEEDLESS = re.compile(
    r"(set|echo|true|apt-mark|apk (update|del|upgrade)|virtualenv|uv (venv|python|cache|lock)"
    r"|apt(-get)?( -\S+)* (update|(dist-)?upgrade|(auto)?clean|autoremove)|pip (cache|check|config)"
    r"|poetry (config|self|cache|env)|python -m (venv|compileall)|(\.|source) \S*/activate)( |$)"
)
_INSTALLER = re.compile(r"python-poetry\.org|astral\.sh/uv|get-pip\.py|debconf-set-selections")
_LITTER = re.compile(r"/var/(lib/apt|cache|apt|tmp|log)|/tmp\b|/etc/apt|.*(\.cache|/\.git$|wheels)")
_TOOLS = {"pip", "setuptools", "wheel", "uv", "poetry", "poetry-plugin-export", "pdm", "virtualenv"}
_COMPILERS = re.compile(r"build-essential|gcc|g\+\+|gfortran|c?make|pkg-?conf(ig)?|libc6?-dev")
_SUPPLIED = re.compile(r"python3?(\.\d+)?(-(dev|venv|pip|distutils|is-python3))?|ca-certificates")
_INDEX_OPTIONS = {"-i", "--index-url", "--extra-index-url", "--index", "--default-index"}
_INDEX_OPTIONS |= {"-f", "--find-links"}
_FILE_OPTIONS = {"-r", "--requirement", "--requirements"}
_WITH_VALUE = {*_INDEX_OPTIONS, *_FILE_OPTIONS, "-c", "--constraint", "-w", "--wheel-dir", "-t"}
_WITH_VALUE |= {"--target", "--prefix", "--root", "--cache-dir", "--timeout", "--default-timeout"}
_WITH_VALUE |= {"--retries", "--trusted-host", "--no-binary", "--only-binary", "--python", "-o"}
_WITH_VALUE |= {"--progress-bar", "--root-user-action", "--upgrade-strategy", "--index-strategy"}
_WITH_VALUE |= {"--python-preference", "--extra", "-E", "--extras", "--group", "--with", "--only"}
_WITH_VALUE |= {"--without", "--package", "--no-install-package", "--format", "--output-file"}
_KEYS = {
    "chmod": f"mode under [[files]], or {STEP}",
    "rm": f"ignore under [[files]], prune, or {STEP}",
    "curl|wget": f"[[files]] url and sha256, or {_ONLINE_STEP}",
    "git|npm|yarn|pnpm|bun|playwright": _ONLINE_STEP,
    "apk|dnf|yum|microdnf": "packages, by Debian's names",
    "conda|mamba|micromamba|pipenv": "requirements",
}


def commands_in(script: str) -> list[str] | None:
    """None where some of them run only on a condition, so that none can be taken alone."""
    script = re.sub(r"(?m)^[ \t]*#.*|\\\n", "", script)
    found = [command for each in _COMMAND.findall(script) if (command := each.strip())]
    return None if any(map(_COMPOUND.match, found)) else found


def _options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value; an operand has the option ""."""
    rest = iter(words)
    for word in rest:
        option, assigned, value = word.partition("=")
        if not word.startswith("-"):
            yield "", word
        else:
            yield option, next(rest, "") if option in _WITH_VALUE and not assigned else value


def _plain(words: Sequence[str]) -> list[str]:
    """Without its variables and its program's folder, and with every pip spelt "pip"."""
    first = next((n for n, word in enumerate(words) if not re.match(r"\w+=|sudo$", word)), None)
    if first is None:
        return ["true"]
    program, *rest = words[first:]
    program = re.sub(r"^(pip|python)[\d.]+$", r"\1", program.rpartition("/")[2])
    if program == "python" and rest[:2] in (["-m", "pip"], ["-m", "uv"], ["-m", "poetry"]):
        program, *rest = rest[1:]
    return rest if [program, *rest[:1]] == ["uv", "pip"] else [program, *rest]


@dataclass
class Installs:
    """Takes into a draft what commands install, and knows the key for any other command."""

    draft: Draft
    python: str | None = None
    requirements_file: Path | None = None
    project: bool = False  # it is installed from its pyproject.toml
    member: str | None = None  # of a workspace
    all_extras: bool = False
    own_index: bool = False  # a variable has named one

    def take(
        self,
        command: str,
        split: Callable[[str], list[str]],
        stage: Stage,
        shipped: bool,
    ) -> str | None:
        """Gives the key for a command that is left to the user."""
        command = _QUIETING.sub("", command)
        if _INSTALLER.search(command):
            return None
        program, *words = _plain(split(command))
        operands = [word for word in words if not word.startswith("-")]
        if program in ("apt", "apt-get"):
            operands = [value for option, value in _options(words) if not option]
        verb = operands[0] if operands else ""
        if re.search(r"\$\(|`", command) or set("|<>") & set(_QUOTED.sub("", command)):
            return _ONLINE_STEP if program in ("curl", "wget") else STEP
        if _NEEDLESS.match(" ".join([program, *words])):
            return None
        if program == "rm" and all(map(_LITTER.match, operands)):
            return None
        executable = program == "chmod" and re.fullmatch(r"[augo]*\+x|0?755", verb)
        if executable and (copied := stage.copied_files(operands[1:])):
            for entry in copied:
                entry["mode"] = "755"
            return None
        if program in ("apt", "apt-get") and verb in ("install", "purge", "remove"):
            return self._apt(operands[1:], shipped, stage.on_debian) if verb == "install" else None
        if program == "pip" and verb in ("install", "wheel", "sync"):
            return self._pip(words[words.index(verb) + 1 :], stage.on_host)
        if program == "pip" and verb == "uninstall":
            return "exclude"
        if program in ("uv", "poetry", "pdm") and verb in ("sync", "install", "export", "build"):
            self._project(words)
            return None
        if program in ("useradd", "adduser", "groupadd", "addgroup", "userdel", "groupdel"):
            numbered = any(re.fullmatch(r"(--\w+=|-\w)?\d+", word) for word in words)
            return 'user = "UID:GID", if the numbers matter' if numbered else None
        if program in ("mkdir", "chown") and operands and operands[-1].startswith("/"):
            return "writable"
        return next((key for names, key in _KEYS.items() if program in names.split("|")), STEP)

    def _apt(self, operands: Sequence[str], shipped: bool, on_debian: bool) -> str | None:
        names = [name.partition("=")[0] for name in operands if "::" not in name]
        for name in filter(re.compile(r"python3\.\d+").fullmatch, names):
            self.python = self.python or name.removeprefix("python")
        names = [name for name in names if not _SUPPLIED.fullmatch(name)]
        tools = [name for name in names if not shipped or _COMPILERS.fullmatch(name)]
        keys = {"packages": [name for name in names if name not in tools], "build-packages": tools}
        if on_debian and all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", n) for n in names):
            for key, values in keys.items():
                extend(self.draft.venv, key, values)
            return None
        return ", ".join(f"{key} = {spelt(each)}" for key, each in keys.items() if each) or None

    def _pip(self, words: Sequence[str], on_host: Callable[[str], Path | None]) -> str | None:
        lines, left = [], None
        for option, value in _options(words):
            if option in _INDEX_OPTIONS and (flavour := torch_flavour(value)):
                self.draft.venv["torch"] = flavour
            elif option in _INDEX_OPTIONS and "://" in value:
                left = _INDEX
            elif option in ("-c", "--constraint"):
                left = "requirements and constraints"
            elif option in _FILE_OPTIONS or (not option and value.endswith(".txt")):
                if not (path := on_host(value)):
                    left = left if self.project else "requirements-file"  # else it was exported
                elif path.name == "pyproject.toml":
                    self._project(words)
                elif self.requirements_file not in (None, path):
                    left = f"a line `-r {path.name}` in {self.requirements_file}"
                else:
                    self.requirements_file = path
            elif option or value.endswith(("*", "*.whl")):
                continue
            elif (place := value.partition("[")[0]).startswith((".", "/")) and on_host(
                place
            ) == Path():
                self.project = True
                extend(self.draft.venv, "extras", re.findall(r"[\w.-]+", value[len(place) :]))
            else:
                try:
                    if (need := Requirement(value)).url or value.endswith((".whl", ".gz", ".zip")):
                        left = "requirements"
                    elif need.name.lower() not in _TOOLS:
                        lines.append(value)
                except InvalidRequirement:
                    left = "requirements"
        if lines and self.own_index:
            left = _INDEX
        elif lines and "--no-deps" in words:
            left = "requirements and no-deps"
        # Without its index, a name could bring a stranger's package.
        extend(self.draft.venv, "requirements", () if left else lines)
        return left

    def _project(self, words: Sequence[str]) -> None:
        self.project = True
        keys = {"--extra": "extras", "-E": "extras", "--extras": "extras", "--group": "groups"}
        keys |= {"--with": "groups", "--only": "groups", "--no-install-package": "exclude"}
        for option, value in _options(words):
            if key := keys.get(option):
                names = re.findall(r"[\w.-]+", value)
                extend(self.draft.venv, key, (n for n in names if (key, n) != ("groups", "main")))
            self.member = value if option == "--package" else self.member
            self.all_extras |= option == "--all-extras"
