"""Carrying a Dockerfile over: what has an exact key is taken, and the rest is listed."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from e2b_dockerfile_utils import (
    DockerfileInstruction,
    DockerfileSyntaxError,
    ShellLex,
    parse_dockerfile_ast,
)
from pydantic import ValidationError

from podbake.core.errors import InputError
from podbake.core.files import read_text
from podbake.core.text import redact
from podbake.resolver.profile_file import ProfileFile
from podbake.resolver.scaffold._commands import STEP, Installs, commands_in
from podbake.resolver.scaffold._draft import Draft, extend, spelt
from podbake.resolver.scaffold._stages import DEPENDENCIES, Stage
from podbake.resolver.templates import literal

_MAX_BYTES = 1 << 20
_MAX_INSTRUCTIONS = 1000
_MAX_VALUE = 1 << 16  # a few lines that each double a variable would fill the memory
_INSTALLS_PYTHON = re.compile(r"\b(pip3?|uv|poetry|pdm) (\S+ )?(install|sync|wheel|export|build)")
_FOR_TOOLS = re.compile(r"(PIP|UV|POETRY|PDM|PIPENV)_\w+|VIRTUAL_ENV|DEBIAN_FRONTEND")
_VENV = re.compile(r"/(\.?venv|\.local|poetry|pysetup|wheels|install|site-packages|uvx?)(/|$)")
_RUNNER = re.compile(r"(?<!\S)(uv|poetry|pdm) run( --(frozen|locked|no-\w+|active)?)*+( (?!--)|$)")
_VENV_BIN = re.compile(r"(?<!\S)(/\S*)?\.?venv/bin/(?!activate)")
_FOLDERS = ("/", "/tmp", "/opt", "/srv", "/etc", "/bin", "/usr/bin", "/usr/local/bin")
_KEYS = {
    "ENV": "env",
    "LABEL": "labels",
    "MAINTAINER": "labels",
    "WORKDIR": "workdir",
    "USER": "user",
    "EXPOSE": "expose",
    "VOLUME": "volumes",
    "STOPSIGNAL": "stop-signal",
    "HEALTHCHECK": "healthcheck",
    "ENTRYPOINT": "entrypoint",
    "CMD": "cmd",
}
_OWN_PROFILE = 'a profile of its own for this stage, and [[files]] from = "./FOLDER"'


@dataclass(frozen=True)
class Remaining:
    """An instruction, or some commands of a RUN, that the user has yet to carry over."""

    line: int
    text: str
    key: str


def _flags(instruction: DockerfileInstruction) -> dict[str, str]:
    pairs = (flag.removeprefix("--").partition("=") for flag in instruction.flags)
    return {name.lower(): value for name, _, value in pairs}


def _is_valid(keys: Mapping[str, object]) -> bool:
    try:
        ProfileFile.model_validate(keys)
    except ValidationError:
        return False
    return True


def _without_runner(match: re.Match[str]) -> str:
    return "python " if re.match(r"\S+\.py( |$)|-m ", match.string[match.end() :]) else ""


def _command(args: list[str], is_json: bool) -> list[str]:
    """The venv is on PATH, so nothing need run in it by another way."""
    text = _VENV_BIN.sub("", _RUNNER.sub(_without_runner, " ".join(args)))
    if is_json:
        runner = _RUNNER.match(" ".join(args))
        rest = args[len(runner[0].split()) if runner else 0 :]
        words = _without_runner(runner).split() if runner else []
        words += [_VENV_BIN.sub("", _RUNNER.sub(_without_runner, word)) for word in rest]
    elif re.fullmatch(r"[\w./:@,+-]+( [\w./:=@,+ -]*)?", text):
        words = text.removeprefix("exec ").split()
    else:
        words = ["/bin/sh", "-c", text]
    return [literal(word) for word in words]


class Translation:
    """Of the last stage, with the stages that build its Python packages. The context is `.`."""

    def __init__(self, path: Path) -> None:
        self.draft = Draft()
        self.installs = Installs(self.draft)
        self.suite: str | None = None  # Debian's release, where the Dockerfile tells
        self.remaining: list[Remaining] = []
        self._stages: list[Stage] = []
        self._named: dict[str, Stage] = {}
        self._global_args: dict[str, str] = {}
        self._line = 1
        try:
            if path.is_file() and path.stat().st_size > _MAX_BYTES:
                raise ValueError("it is larger than 1 MB")
            tree = parse_dockerfile_ast(read_text(path))
            self._escape = tree.escape_token
            self._find_stages(tree.instructions)
            self._read_stages()
        except ValueError as error:
            line = error.line if isinstance(error, DockerfileSyntaxError) else self._line
            cause = re.sub(r"^Dockerfile parse error.*?: ", "", str(error))[:200]
            raise InputError(redact(f"{path}:{line}: {cause}"), "Correct the file.") from None

    def _lexer(self, values: Mapping[str, str]) -> ShellLex:
        return ShellLex(self._escape, env=values, skip_unset_env=False)

    def _word(self, text: str, values: Mapping[str, str]) -> str:
        if len(word := self._lexer(values).process_word(text)) > _MAX_VALUE:
            raise ValueError("a value is longer than 64 kB")
        return word

    def _declare(self, words: list[str], args: dict[str, str], env: Mapping[str, str]) -> None:
        for name, assigned, value in (word.partition("=") for word in words):
            inherited = self._global_args.get(name, "")
            args[name] = self._word(value, {**args, **env}) if assigned else inherited

    def _find_stages(self, instructions: list[DockerfileInstruction]) -> None:
        if len(instructions) > _MAX_INSTRUCTIONS:
            raise ValueError(f"it has more than {_MAX_INSTRUCTIONS:,} instructions")
        for each in instructions:
            self._line = each.start_line
            if not each.args and each.name != "ONBUILD" and not each.json:
                raise ValueError(f"{each.name} has no arguments")
            if each.name == "FROM":
                image = self._word(each.args[0], self._global_args)
                parent = self._named.get(image.lower())
                stage = Stage(each, parent.image if parent else image, parent)
                for name in (str(len(self._stages)), *each.args[2:]):
                    self._named[name.lower()] = stage
                self._stages.append(stage)
            elif self._stages:
                self._stages[-1].body.append(each)
            elif each.name == "ARG":
                self._declare(each.args, self._global_args, {})
        if not self._stages:
            raise ValueError("it has no FROM")

    def _used_by(self, stage: Stage) -> Iterator[Stage]:
        flags = " ".join(flag for each in stage.body for flag in each.flags)
        names = re.findall(r"from=([^,\s]+)", flags.lower())
        return (self._named[name] for name in names if name in self._named)

    def _read_stages(self) -> None:
        last = self._stages[-1]
        roles = {id(stage): "image" for stage in last.chain}
        for stage in self._stages[::-1]:  # a stage uses only earlier ones
            for used in self._used_by(stage) if roles.get(id(stage), "other") != "other" else ():
                own = [each for each in used.chain if roles.get(id(each)) != "image"]
                runs = (_script(each) for one in own for each in one.body if each.name == "RUN")
                if any(_INSTALLS_PYTHON.search(" ".join(text.split())) for text in runs):
                    roles |= {id(each): "builder" for each in own}
                else:
                    roles.setdefault(id(used), "other")
        self._base(last.chain[0])
        for stage in self._stages:
            if (role := roles.get(id(stage))) == "other":
                self._leave(stage.start, _OWN_PROFILE)
            elif role:
                self._read(stage, shipped=role == "image")
        self.draft.files = last.shipped_files(str(self.draft.top.get("user")))
        body = (each for stage in last.chain for each in stage.body)
        if [each.json for each in body if each.name == "ENTRYPOINT"][-1:] == [False]:
            self.draft.top["cmd"] = None  # Docker gives none to the shell form
        self.remaining.sort(key=lambda each: each.line)
        if self.draft.venv.get("packages") or self.draft.venv.get("build-packages"):
            # A tag that names no release follows Debian's latest, and so do these names.
            self.suite = self.suite or "trixie"

    def _leave(self, instruction: DockerfileInstruction, key: str, text: str = "") -> None:
        text = " ".join((text or instruction.original).split())
        self.remaining.append(Remaining(instruction.start_line, redact(text), key))

    def _base(self, root: Stage) -> None:
        if python := re.search(r"(?:python:?|[:-]py)(3\.\d+)", root.image):
            self.installs.python = python[1]
        if root.on_debian:
            older = re.search(r"bookworm|bullseye|buster|debian:1[012]", root.image)
            self.suite = "bookworm" if older else "trixie" if "trixie" in root.image else None
        else:
            self._leave(root.start, f"[base] image = {spelt(root.image)}, unless Debian will do")

    def _read(self, stage: Stage, shipped: bool) -> None:
        if parent := stage.parent:
            stage.env, stage.args = dict(parent.env), dict(parent.args)
            stage.workdir, stage.files = parent.workdir, [*map(dict, parent.files)]
        for each in stage.body:
            self._line, values = each.start_line, {**stage.args, **stage.env}
            if each.name == "ARG":
                self._declare(each.args, stage.args, stage.env)
            elif each.name == "RUN":
                self._run(each, stage, values, shipped)
            elif each.name in ("COPY", "ADD"):
                if key := self._copy(each, stage, values):
                    self._leave(each, key)
            elif each.name == "ONBUILD":
                self._leave(each, "the same key, in the profile that `extends` this one")
            elif each.name != "SHELL":
                value = self._setting(each, stage, values)
                if shipped:
                    self._set(each, value)

    def _run(
        self, run: DockerfileInstruction, stage: Stage, values: Mapping[str, str], shipped: bool
    ) -> None:
        left: dict[str, list[str]] = {}
        if (commands := commands_in(script := _script(run))) is None or (
            run.heredocs and script == run.args[0]
        ):
            commands, left[STEP] = [], [script]
        for command in commands:
            try:
                split = ShellLex("\\", env=values).process_words
                key = self.installs.take(command, split, stage, shipped)
            except ValueError:  # a shell knows more than this lexer
                key = STEP
            if key:
                left.setdefault(key, []).append(command)
        secret = any("type=secret" in flag for flag in run.flags)
        for key, commands in left.items():
            self._leave(run, key + ", with secrets" * secret, f"RUN {' && '.join(commands)}")

    def _copy(
        self, copy: DockerfileInstruction, stage: Stage, values: Mapping[str, str]
    ) -> str | None:
        """Gives the key, if it is left to the user."""
        flags = {name: self._word(value, values) for name, value in _flags(copy).items()}
        *sources, target = (self._word(word, values) for word in copy.args or [""])
        if copy.heredocs:
            return "[[files]], from a file that holds this text"
        if any("://" in source or source.startswith("git@") for source in sources):
            return "[[files]] url and sha256"
        if copy.name == "ADD" and any(re.search(r"\.(tar|tgz)\b", each) for each in sources):
            return f"[[files]], and {STEP} to unpack it"
        if flags.keys() & {"exclude", "parents"}:
            return "[[files]], with ignore"
        whole = stage.absolute(target)
        folders = {*_FOLDERS, stage.workdir}
        folders |= {each["destination"] for each in stage.files if each["source"].is_dir()}
        into = whole in folders or target.endswith(("/", "/."))
        keys = {"owner": flags.get("chown"), "mode": flags.get("chmod")}
        for source in sources:
            if "from" in flags:
                origin = self._named.get(flags["from"].lower())
                found = list(origin.copied_into(source)) if origin else []
                if not found and not _VENV.search(f"/{source}"):
                    return "[[files]] from"
            else:
                pattern = posixpath.normpath(f"/{source}").lstrip("/")
                paths = sorted(Path().glob(pattern)) if pattern else [Path()]
                if not (paths or DEPENDENCIES.fullmatch(source)):
                    return "[[files]]; its source is not in this folder"
                found = [(path, "") for path in paths]
            for path, inside in found:
                name = Path(source).name if "from" in flags else path.name
                inside = inside or (name if into and not path.is_dir() else "")
                entry = {"source": path, "destination": str(Path(whole, inside)), **keys}
                stage.files.append(entry)
        return "mode, under [[files]]" if not re.fullmatch(r"\d*", keys["mode"] or "") else None

    def _template(self, text: str, stage: Stage, values: Mapping[str, str]) -> str:
        """With its references to build arguments, and to PATH, kept."""
        kept = {"PATH", *stage.args.keys() - stage.env.keys()} - set(re.findall(r"\{(\w+):", text))
        marked = literal(self._word(text, {**values, **{name: f"\0{name}\0" for name in kept}}))
        for name in set(marked.split("\0")[1::2]) - {"PATH"}:
            self.draft.top.setdefault("args", {})[name] = stage.args[name]
        return re.sub(r"\0(\w+)\0", r"${\1}", marked)

    def _pairs(
        self, each: DockerfileInstruction, stage: Stage, values: Mapping[str, str]
    ) -> Iterator[tuple[str, str]]:
        for raw_name, text in zip(each.args[::3], each.args[1::3], strict=True):
            name = self._word(raw_name, values)
            if each.name == "LABEL":
                yield name, self._template(text, stage, values)
                continue
            value = self._word(text, values)
            if _FOR_TOOLS.fullmatch(name):
                if "://" in value:
                    self.installs.own_index = True
                    self._leave(each, "[index.NAME] and sources", f"ENV {name}={value}")
            elif name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
                parts = self._template(text, stage, values).split(":")
                if kept := ":".join(part for part in parts if part and not _VENV.search(part)):
                    earlier = self.draft.top.get("env", {}).get("PATH", "${PATH}")
                    if kept != "${PATH}":
                        yield name, kept.replace("${PATH}", earlier)
            else:
                yield name, self._template(text, stage, values)
            stage.env[name] = value

    def _setting(
        self, each: DockerfileInstruction, stage: Stage, values: Mapping[str, str]
    ) -> object:
        if each.name in ("ENV", "LABEL"):
            return dict(self._pairs(each, stage, values))
        if each.name in ("CMD", "ENTRYPOINT"):
            return _command(each.args, each.json)
        if each.name == "HEALTHCHECK":
            return self._healthcheck(each) if each.args[1:] else None
        if each.name == "MAINTAINER":
            return {"org.opencontainers.image.authors": literal(each.args[0])}
        words = [self._word(word, values) for word in each.args]
        if each.name == "WORKDIR":
            stage.workdir = stage.absolute(words[0])
            return literal(stage.workdir)
        if each.name == "EXPOSE":
            return [int(port) if port.isdecimal() else port for port in " ".join(words).split()]
        if each.name == "VOLUME":
            return [literal(stage.absolute(word)) for word in words]
        return literal(words[0])

    def _healthcheck(self, each: DockerfileInstruction) -> dict[str, object]:
        flags = _flags(each)
        flags.pop("start-interval", None)  # it only makes the first verdict come sooner
        words = _command(each.args[1:], each.json)
        if program := re.match(r"(/bin/sh -c )?(curl|wget) ", " ".join(words)):
            extend(self.draft.venv, "packages", [program[2]])
        cmd = words[2] if words[:2] == ["/bin/sh", "-c"] and words[2:] else words
        return {"cmd": cmd, **{k: int(v) if v.isdecimal() else v for k, v in flags.items()}}

    def _set(self, each: DockerfileInstruction, value: Any) -> None:
        top, key = self.draft.top, _KEYS[each.name]
        if not _is_valid({key: value}):
            self._leave(each, key)
        elif key in ("env", "labels"):
            top[key] = {**top.get(key, {}), **value}
        elif key in ("expose", "volumes"):
            extend(top, key, value)
        else:
            top[key] = None if (key, value) == ("workdir", "/") else value


def _script(run: DockerfileInstruction) -> str:
    first, *rest = run.args or [""]
    if run.json:
        return (
            rest[1] if rest[:1] == ["-c"] and rest[1:] and "sh" in first else shlex.join(run.args)
        )
    bodies = [heredoc.content for heredoc in run.heredocs]
    is_shell = bodies and re.fullmatch(r"<<\S+( +(ba)?sh( -\w+)*)?", first)
    return bodies[0] if is_shell and not re.match(r"#!.*python", bodies[0]) else first
