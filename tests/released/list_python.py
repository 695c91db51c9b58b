"""Prints the Python and command interface of the oarlock that is installed.

Each line has a name and the facts about it that a caller may rely on. A later version is compatible if it
keeps every fact, whatever it adds.
"""

import enum
import importlib
import inspect
import re
import subprocess
import sys
import types
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

MODULES = ["oarlock", "oarlock.core", "oarlock.distributed", "oarlock.inference", "oarlock.compat"]
# Only a predictor makes these handles, so the constructor's parameters are internal.
INTERNAL_CONSTRUCTORS = {"oarlock.inference.Tensor"}
# Python or PyO3 adds these to a class, or they are listed as the class's own signature.
IMPLICIT_METHODS = {
    "__init__",
    "__new__",
    "__lt__",
    "__le__",
    "__gt__",
    "__ge__",
    "__ne__",
    "__annotate_func__",
}

Entry = tuple[str, list[str]]


def signature_facts(function: Any, *, is_method: bool = False) -> list[str]:
    """The ways in which a function can be called."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return []
    kinds = {parameter.kind for parameter in parameters}
    facts = ["any arguments"] if {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD} <= kinds else []
    parameters = [parameter for parameter in parameters[is_method:] if not parameter.name.startswith("_")]
    positional = [parameter for parameter in parameters if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    keyword_only = [parameter for parameter in parameters if parameter.kind == Parameter.KEYWORD_ONLY]

    for position, parameter in enumerate(positional):
        if parameter.kind == Parameter.POSITIONAL_OR_KEYWORD:
            facts.append(f"{parameter.name} at {position}")
    for parameter in positional + keyword_only:
        if parameter.kind != Parameter.POSITIONAL_ONLY:
            facts.append(f"keyword {parameter.name}")
        # PyO3 shows a default that it cannot spell as an ellipsis.
        if parameter.default not in (Parameter.empty, ...):
            facts.append(f"{parameter.name}={parameter.default!r}")
    if all(parameter.default is not Parameter.empty for parameter in keyword_only):
        required = sum(parameter.default is Parameter.empty for parameter in positional)
        facts += [f"arity {count}" for count in range(required, len(positional) + 1)]
    return facts


def is_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("oarlock", "paddle")


def is_public(name: str, member: Any) -> bool:
    """Native methods count even with a leading underscore, since those are Paddle's names."""
    if name.startswith("__"):
        return inspect.isroutine(member) and name not in IMPLICIT_METHODS
    is_native = isinstance(member, types.MethodDescriptorType | types.BuiltinFunctionType)
    return is_native or not name.startswith("_")


class Lister:
    """Lists Python objects. A class that has several names is described under the first."""

    def __init__(self) -> None:
        self.class_names: dict[type, str] = {}

    def module(self, module: types.ModuleType) -> Iterator[Entry]:
        yield module.__name__, ["module"]
        names = vars(module).get("__all__")
        if names is None:
            names = [name for name in vars(module) if name == "__version__" or not name.startswith("_")]
        for name in sorted(names):
            value = getattr(module, name)
            # The stand-in for Paddle imports the function that fills it.
            if not inspect.ismodule(value) and name != "populate":
                yield from self.value(f"{module.__name__}.{name}", value)

    def value(self, path: str, value: Any) -> Iterator[Entry]:
        if inspect.isclass(value):
            yield from self.cls(path, value)
        elif isinstance(value, enum.Enum):
            yield path, ["attribute", f"value {value.value!r}"]
        elif callable(value):
            yield path, ["callable", *signature_facts(value)]
        else:
            yield path, ["attribute"]

    def cls(self, path: str, cls: type) -> Iterator[Entry]:
        if cls in self.class_names:
            yield path, ["class", f"same as {self.class_names[cls]}"]
            return
        self.class_names[cls] = path
        facts = ["class", *(f"derives from {base.__name__}" for base in cls.__mro__[1:-1])]
        if issubclass(cls, enum.Enum):
            yield path, ["class", "derives from Enum"]
            for name, variant in cls.__members__.items():
                yield from self.value(f"{path}.{name}", variant)
            return
        if path not in INTERNAL_CONSTRUCTORS:
            facts += constructor_facts(cls)
        yield path, facts

        for name in sorted({name for base in filter(is_own, cls.__mro__) for name in vars(base)}):
            member = getattr(cls, name, None)
            if not is_public(name, member):
                continue
            if name.startswith("__"):
                yield f"{path}.{name}", ["callable"]
            elif inspect.isroutine(member):
                is_method = not isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
                yield f"{path}.{name}", ["callable", *signature_facts(member, is_method=is_method)]
            else:
                yield from self.value(f"{path}.{name}", member)


def constructor_facts(cls: type) -> list[str]:
    """A class without a constructor of its own, such as an exception, promises none."""
    own = [name for base in filter(is_own, cls.__mro__) for name in vars(base)]
    return signature_facts(cls) if "__init__" in own or "__new__" in own else []


def python_entries() -> Iterator[Entry]:
    lister = Lister()
    for name in MODULES:
        yield from lister.module(importlib.import_module(name))
    importlib.import_module("oarlock.compat").install()
    importlib.import_module("paddle")
    for name in sorted(sys.modules):
        if name.partition(".")[0] == "paddle":
            yield from lister.module(sys.modules[name])


def help_text(module: str, *words: str) -> str:
    command = [sys.executable, "-m", module, *words, "--help"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def section(text: str, title: str) -> str:
    """The indented lines under a title of the help."""
    found = re.search(rf"^{title}:\n((?:(?: .*)?\n)*)", text, re.MULTILINE)
    return found[1] if found else ""


def command_entries(*words: str) -> Iterator[Entry]:
    """The flags of `oarlock WORDS`, and its subcommands."""
    text = help_text("oarlock", *words)
    path = " ".join(["$ oarlock", *words])
    yield path, ["command"]
    for option in re.split(r"^ {2,6}(?=-)", section(text, "Options"), flags=re.MULTILINE)[1:]:
        head = re.match(r"(?:(-\w), )?(--[\w-]+)( <)?", option)
        assert head, option
        facts = ["takes a value" if head[3] else "switch"]
        if head[1]:
            facts.append(f"short {head[1]}")
        if choices := re.search(r"\[possible\s+values:(.*?)\]", option, re.DOTALL):
            facts += [f"accepts {choice.strip()}" for choice in choices[1].split(",")]
        yield f"{path} {head[2]}", facts
    for subcommand in re.findall(r"^  (\w[\w-]*)", section(text, "Commands"), re.MULTILINE):
        if subcommand != "help":
            yield from command_entries(*words, subcommand)


def compat_entries() -> Iterator[Entry]:
    flags = re.findall(r"(?<=[ (\[])--?\w+", help_text("oarlock.compat").partition("oarlock.compat")[2])
    yield "$ python -m oarlock.compat", ["command", *(f"flag {flag}" for flag in flags)]


if __name__ == "__main__":
    for name, facts in [*python_entries(), *command_entries(), *compat_entries()]:
        print(f"{name}: {'; '.join(facts)}")
