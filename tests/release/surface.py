"""What a program can use of podbake, as text: Python names, commands' flags and HTTP routes.

This file imports podbake only by released names, so it runs on the release and on today's code.

names.txt has a line `module NAME` (or `script NAME`, for `python -m`), then its names:
    value NAME                      a constant, field, property or enum member
    export NAME                     listed in `__all__`
    def NAME(a, b=0, *, c)          also `async`, and `class` for a constructor; "=0" is any default
    base NAME BASE                  what catches this exception
commands.txt and routes.txt have lines `WHAT: PART PART`. "!" ends a part that is required.
"""

import ast
import inspect
import re
import sys
import tempfile
from enum import Enum
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import MagicMock, patch

Parameter = inspect.Parameter
STARS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class AbsentEngines:
    """Lets a worker's module be imported without the library that only its venv has."""

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] == "surya" else None

    def create_module(self, spec):
        return MagicMock(__path__=[])

    def exec_module(self, module):
        pass


def describe_names(checkout):
    for path in sorted(checkout.glob("*/podbake/**/*.py")):
        parts = path.relative_to(checkout).with_suffix("").parts[1:]
        name = ".".join(parts).removesuffix(".__init__")
        source = path.read_text(encoding="utf-8")
        if path.stem == "__main__" or '__name__ == "__main__"' in source:
            yield f"script {name}"
        if any(part.startswith("_") for part in name.split(".")):
            continue
        yield f"module {name}"
        module = import_module(name)
        yield from (f" export {each}" for each in getattr(module, "__all__", ()))
        for each in dict.fromkeys(_defined(ast.parse(source).body)):
            if not each.startswith("_") and hasattr(module, each):
                yield from _describe(each, getattr(module, each), name)


def _defined(statements):
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            yield from (each.id for each in names if isinstance(each.ctx, ast.Store))
        elif isinstance(node, ast.If | ast.Try):
            yield from _defined(node.body + node.orelse)


def _describe(name, value, module):
    if inspect.isclass(value) and value.__module__ == module and "." not in name:
        yield f" class {name}{_spell(_signature(value))}"
        if issubclass(value, BaseException):
            bases = (base for base in value.__mro__[1:-2] if not base.__name__.startswith("_"))
            yield from (f" base {name} {base.__module__}:{base.__name__}" for base in bases)
        for member in _members(value):
            yield from _describe(f"{name}.{member}", getattr(value, member, None), module)
    elif inspect.isfunction(inspect.unwrap(value)) or inspect.ismethod(value):
        yield f" {_kind(value)} {name}{_spell(_signature(value))}"
    else:
        yield f" value {name}"


def _members(cls):
    special = {"__call__", "__enter__", "__aenter__", "__iter__", "__len__", "__contains__"}
    own = [each for each in cls.__mro__ if each.__module__.startswith("podbake.")]
    names = {name for each in own for name in (*vars(each), *inspect.get_annotations(each))}
    public = {name for name in names if name in special or not name.startswith("_")}
    return sorted(public - {"model_config", "model_post_init"})


def _kind(function):
    return "async" if inspect.iscoroutinefunction(function) else "def"


def _signature(value):
    if hasattr(value, "model_rebuild"):  # a deferred model shows only **data until it is built
        value.model_rebuild()
    if inspect.isclass(value) and (issubclass(value, Enum) or vars(value).get("_is_protocol")):
        return inspect.Signature()
    try:
        return inspect.signature(value)
    except ValueError:  # a built-in constructor, as a plain exception's
        return inspect.signature(lambda *args: None)


def _spell(signature):
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(bare))


def broken_calls(old, new):
    """Why some call that the signature `old` allowed would not bind to `new` as it did."""
    kinds = {each.kind for each in new.parameters.values()}
    positions = [each for each in new.parameters.values() if each.kind in POSITIONAL]
    matched = set()
    for index, was in enumerate(old.parameters.values()):
        if was.kind in STARS:
            if was.kind not in kinds:
                yield f"{was} is gone"
            continue
        now = new.parameters.get(was.name)
        if was.kind is Parameter.POSITIONAL_ONLY:
            now = positions[index] if index < len(positions) else None
        if now is None or now.kind in STARS:
            yield f"{was.name} is gone"
            continue
        matched.add(now.name)
        if was.kind in POSITIONAL and positions[index : index + 1] != [now]:
            yield f"{was.name} is no longer argument {index + 1}"
        if now.kind is Parameter.POSITIONAL_ONLY and was.kind is not now.kind:
            yield f"{was.name} is no longer a keyword"
        if was.default is not was.empty and now.default is now.empty:
            yield f"{was.name} is no longer optional"
    for now in new.parameters.values():
        if now.name not in matched and now.kind not in STARS and now.default is now.empty:
            yield f"{now.name} is new and required"


def broken_names(lines):
    """Each line of names.txt that no longer holds, with the reason."""
    module, listing = "", set()  # the modules that were released with `__all__`
    for line in lines:
        kind, name, rest = re.fullmatch(r" ?(\w+) ([\w.]+) ?(.*)", line).groups()
        if kind in ("module", "script"):
            module, name = name, ""
        if kind == "export":
            listing.add(module)
        try:
            faults = list(_faults(kind, module, name, rest))
            starred = kind == "export" or (module not in listing and name.isidentifier())
            if starred and name not in getattr(import_module(module), "__all__", [name]):
                faults.append("`import *` no longer gives it")
        except (ImportError, AttributeError) as error:
            faults = [str(error)]
        yield from (f"{module} {name}".strip() + f": {fault}" for fault in faults)


def _faults(kind, module, name, rest):
    if kind == "script":
        package = import_module(module.rpartition(".")[0])
        file = module.rpartition(".")[2] + ".py"
        if not any(Path(folder, file).is_file() for folder in package.__path__):
            yield "`python -m` needs a real file"
        return
    value = import_module(module)
    for part in name.split(".") if name else ():
        if kind == "value" and inspect.isclass(value) and _is_field(value, part):
            return
        value = getattr(value, part)
    if kind == "base" and not issubclass(value, resolve_name(rest)):
        yield f"is no longer a {rest}"
    if kind in ("def", "async", "class"):
        if not callable(value) or (kind == "class" and not inspect.isclass(value)):
            yield f"is no longer a {kind}"
            return
        if kind != "class" and _kind(value) != kind:
            yield f"was {kind}, and is {_kind(value)}"
        old = inspect.signature(eval(f"lambda {rest[1:-1]}: None"))
        yield from broken_calls(old, _signature(value))


def _is_field(cls, name):
    """Whether instances have what the class itself does not show."""
    return any(
        name in inspect.get_annotations(each)
        or name in getattr(getattr(each.__init__, "__code__", None), "co_names", ())
        for each in cls.__mro__
    )


def describe_commands():
    from typer import Typer
    from typer.main import get_command

    main = import_module("podbake.cli.main")
    # `batch` picks one of two parsers by hand, so each name is followed to the parser it reaches.
    for name in [*chain(*main.COMMANDS.values()), "batch status"]:
        with patch.object(Typer, "__call__", autospec=True) as parse:
            main.run(name.split())
        yield from _describe_command(name, get_command(parse.call_args.args[0]))


def _describe_command(name, command):
    parts = []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        end = "!" if each.required else ""
        if each in arguments:
            spellings = [f"ARG{arguments.index(each) + 1}"]
        else:
            value = "" if each.is_flag or each.count else "="
            spellings = [flag + value for flag in (*each.opts, *each.secondary_opts)]
        parts += [spelling + end for spelling in spellings]
        if each.nargs == -1 or each.multiple:
            parts.append(spellings[0] + "...")
    yield " ".join([f"{name}:", *parts])
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _describe_command(f"{name} {word}", subcommand)


def describe_routes():
    create_app = resolve_name("podbake.runtime.api:create_app")
    create_gateway = resolve_name("podbake.fleet.gateway.app:create_gateway")
    chat = resolve_name("podbake.fleet.gateway.chat:ChatRelay")
    with tempfile.TemporaryDirectory() as home:
        settings = resolve_name("podbake.runtime.settings:SettingsStore")({"data": home})
        reader = MagicMock(chat=chat.__new__(chat))  # routes are listed, never called
        yield from _describe_app("pod", create_app(settings))
        yield from _describe_app("gateway", create_gateway(settings, MagicMock(), reader))


def _describe_app(name, app):
    from fastapi.routing import iter_route_contexts

    described = app.openapi()
    for route in iter_route_contexts(app.routes):
        for method in sorted(route.methods):
            operation = described["paths"].get(route.path_format, {}).get(method.lower(), {})
            fields = {
                each["name"]: each["required"]
                for each in operation.get("parameters", ())
                if each["in"] != "path"
            }
            for content in operation.get("requestBody", {}).get("content", {}).values():
                body = content["schema"]
                if "$ref" in body:
                    body = described["components"]["schemas"][body["$ref"].rpartition("/")[2]]
                required = body.get("required", ())
                fields |= {field: field in required for field in body.get("properties", ())}
            parts = [field + "!" * required for field, required in fields.items()]
            yield " ".join([name, method, re.sub(r"{.*?}", "{}", route.path) + ":", *parts])


def broken_parts(old_lines, new_lines):
    """Each command, route or part of one that is gone, and each part that is newly required."""
    old, new = (
        {what: parts.split() for what, _, parts in (line.partition(":") for line in lines)}
        for lines in (old_lines, new_lines)
    )
    for what, parts in old.items():
        if what not in new:
            yield f"{what} is gone"
            continue
        lost = (part for part in parts if not {part, part.rstrip("!")} & {*new[what]})
        yield from (f"{what}: {part} is gone or newly required" for part in lost)
        added = (part for part in new[what] if part.endswith("!") and part not in parts)
        yield from (f"{what}: {part} is newly required" for part in added if part[:-1] not in parts)


if __name__ == "__main__":  # in a process of its own, which the stand-in engines may spoil
    sys.meta_path.append(AbsentEngines())
    for fault in broken_names(sys.stdin.read().splitlines()):
        print(fault)
