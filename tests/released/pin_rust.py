"""Prints Rust source that compiles only while the public Rust interface is compatible with today's.

Its argument is the folder of rustdoc's JSON for the workspace. Whatever it does not know how to pin is an
error, so that nothing is left out in silence.
"""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PUBLIC_CRATES = ["fluid", "oarlock"]
# The public crates re-export some of this crate's items. The rest of it is internal.
INNER_CRATE = "phi"
# Rustdoc lists these traits, but stable Rust cannot name them.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}
# A supertrait that users cannot name, so that they cannot implement the trait.
SEAL = "Sealed"

Json = Any


class InternalError(Exception):
    """A signature names an item that users cannot name."""


@dataclass
class Item:
    """An item in the JSON of the crate that defines it."""

    crate: Json
    json: Json

    @property
    def kind(self) -> str:
        return str(next(iter(self.json["inner"])))

    @property
    def inner(self) -> Json:
        return self.json["inner"][self.kind]

    @property
    def is_exhaustive(self) -> bool:
        return "non_exhaustive" not in self.json["attrs"]

    def children(self, ids: list[int]) -> list["Item"]:
        return [Item(self.crate, self.crate["index"][str(child)]) for child in ids]

    def definition(self, item_id: int) -> tuple[str, ...]:
        """The path at which an item that this one mentions is defined."""
        return tuple(self.crate["paths"][str(item_id)]["path"])


def public_items(module: Item, path: str, inner_crate: Json) -> Iterator[tuple[str, Item]]:
    """Everything that a module exports, with its public path. Rustdoc leaves out what is hidden."""
    for item in module.children(module.inner["items"]):
        name = item.json["name"]
        if item.kind == "use":
            assert not item.inner["is_glob"]
            name = item.inner["name"]
            item = reexported(item, inner_crate)
        if item.kind == "module":
            yield from public_items(item, f"{path}::{name}", inner_crate)
        else:
            yield f"{path}::{name}", item


def reexported(use: Item, inner_crate: Json) -> Item:
    if str(use.inner["id"]) in use.crate["index"]:
        return use.children([use.inner["id"]])[0]
    wanted = list(use.definition(use.inner["id"]))
    (found,) = (key for key, summary in inner_crate["paths"].items() if summary["path"] == wanted)
    return Item(inner_crate, inner_crate["index"][found])


class Speller:
    """Writes the types in an item's JSON as a user would."""

    def __init__(self, item: Item, public_paths: dict[tuple[str, ...], str], self_type: str) -> None:
        self.item = item
        self.public_paths = public_paths
        self.self_type = self_type
        # What to write for a lifetime that the source leaves out, if anything.
        self.elided = ""
        # A function pointer cannot take `impl Trait`, so each becomes a parameter with these bounds.
        self.impl_bounds: list[str] = []

    def path(self, path: Json, extra_arguments: tuple[str, ...] = ()) -> str:
        definition = self.item.definition(path["id"])
        if definition[0] in (*PUBLIC_CRATES, INNER_CRATE):
            if definition not in self.public_paths:
                raise InternalError("::".join(definition))
            name = self.public_paths[definition]
        elif definition[0] in ("core", "alloc", "std"):
            name = f"std::{definition[1]}::{definition[-1]}"
            name = re.sub(
                r"std::(vec|string|option|marker|clone|convert|default|iter)::(?!Infallible)", "", name
            )
        else:
            name = f"{definition[0]}::{definition[-1]}"
        if path["args"] and "parenthesized" in path["args"]:
            return definition[-1] + self.call(**path["args"]["parenthesized"])
        arguments = [*self.arguments(path["args"]), *extra_arguments]
        return f"{name}<{', '.join(arguments)}>" if arguments else name

    def call(self, inputs: Json, output: Json) -> str:
        return f"({', '.join(map(self.type, inputs))})" + (f" -> {self.type(output)}" if output else "")

    def arguments(self, arguments: Json) -> Iterator[str]:
        if not arguments:
            return
        for argument in arguments["angle_bracketed"]["args"]:
            if "lifetime" in argument:
                yield (self.elided or "'_") if argument["lifetime"] == "'_" else argument["lifetime"]
            else:
                yield self.type(argument["type"])
        for constraint in arguments["angle_bracketed"]["constraints"]:
            yield f"{constraint['name']} = {self.type(constraint['binding']['equality']['type'])}"

    def bounds(self, bounds: Json) -> str:
        assert all(bound["trait_bound"]["modifier"] == "none" for bound in bounds)
        return " + ".join(self.path(bound["trait_bound"]["trait"]) for bound in bounds)

    def type(self, spelled: Json) -> str:
        match spelled:
            case {"primitive": str(name)}:
                return name
            case {"generic": str(name)}:
                return self.self_type if name == "Self" else name
            case {"resolved_path": path}:
                return self.path(path)
            case {"slice": element}:
                return f"[{self.type(element)}]"
            case {"tuple": parts}:
                return f"({', '.join(map(self.type, parts))}{',' * (len(parts) == 1)})"
            case {"borrowed_ref": reference}:
                return self.reference(reference, reference["lifetime"] or self.elided)
            case {"dyn_trait": {"traits": [bound], "lifetime": None}}:
                return f"dyn {self.path(bound['trait'])}"
            case {"impl_trait": bounds}:
                self.impl_bounds.append(self.bounds(bounds))
                return f"Arg{len(self.impl_bounds)}"
        raise NotImplementedError(spelled)

    def reference(self, reference: Json, lifetime: str) -> str:
        return f"&{lifetime} {'mut ' * reference['is_mutable']}{self.type(reference['type'])}"


class Pinner:
    """Writes the pins of one public item."""

    def __init__(self, path: str, item: Item, public_paths: dict[tuple[str, ...], str]) -> None:
        self.path = path
        self.item = item
        self.public_paths = public_paths

    def speller(self) -> Speller:
        return Speller(self.item, self.public_paths, self.path)

    def pins(self) -> Iterator[str]:
        pins: Iterator[str] = getattr(self, f"{self.item.kind}_pins")()
        return pins

    def function_pins(self) -> Iterator[str]:
        yield self.function(self.path, self.item)

    def function(self, path: str, item: Item) -> str:
        """A function coerces to a pointer only if every type is the same, and if it has not become unsafe."""
        function = item.inner
        assert not any(function["header"][key] for key in ("is_const", "is_async"))
        assert not function["generics"]["where_predicates"]
        speller = self.speller()
        inputs = [speller.type(spelled) for _, spelled in function["sig"]["inputs"]]
        argument_count = len(speller.impl_bounds)
        borrows_self = (
            bool(inputs) and function["sig"]["inputs"][0][0] == "self" and inputs[0].startswith("&")
        )
        speller.elided = "'a" if borrows_self else ""
        output = f" -> {speller.type(function['sig']['output'])}" if function["sig"]["output"] else ""
        assert len(speller.impl_bounds) == argument_count, "an opaque result cannot be pinned"
        pointer = "unsafe fn" if function["header"]["is_unsafe"] else "fn"
        if "'a" in output:
            inputs[0] = "&'a " + inputs[0].removeprefix("&")
            pointer = f"for<'a> {pointer}"
        pointer += f"({', '.join(inputs)}){output}"

        named = {
            parameter["name"]: speller.bounds(parameter["kind"]["type"]["bounds"])
            for parameter in function["generics"]["params"]
            if not parameter["kind"]["type"]["is_synthetic"]
        }
        parameters = named | {f"Arg{number}": bounds for number, bounds in enumerate(speller.impl_bounds, 1)}
        if not parameters:
            return f"const _: {pointer} = {path};"
        declared = ", ".join(f"{name}: {bounds}" if bounds else name for name, bounds in parameters.items())
        turbofish = f"::<{', '.join(named)}>" if named else ""
        return f"fn pin_{item.json['name']}<{declared}>() {{ let _: {pointer} = {path}{turbofish}; }}"

    def struct_pins(self) -> Iterator[str]:
        assert not self.item.inner["generics"]["params"]
        match self.item.inner["kind"]:
            case {"plain": {"fields": ids, "has_stripped_fields": has_private_fields}}:
                fields = self.item.children(ids)
                # The array keeps the compiler from coercing a field of another type.
                for field in fields:
                    spelled = self.speller().type(field.inner)
                    name = field.json["name"]
                    yield f"const _: fn({self.path}) -> [{spelled}; 1] = |value| [value.{name}];"
                if self.item.is_exhaustive and not has_private_fields:
                    pattern = ", ".join(f"{field.json['name']}: _" for field in fields)
                    yield f"fn has_no_other_fields({self.path} {{ {pattern} }}: {self.path}) {{}}"
            case {"tuple": ids} if not any(ids):
                pass
            case kind:
                raise NotImplementedError(kind)
        yield from self.impl_pins()

    def enum_pins(self) -> Iterator[str]:
        variants = self.item.children(self.item.inner["variants"])
        is_numbered = all(variant.inner["kind"] == "plain" for variant in variants)
        number = -1
        for variant in variants:
            path = f"{self.path}::{variant.json['name']}"
            if is_numbered:
                number = int((variant.inner["discriminant"] or {"value": number + 1})["value"])
                yield f"const _: () = assert!({path} as isize == {number});"
            elif variant.inner["kind"] == "plain":
                yield f"const _: {self.path} = {path};"
            else:
                yield self.variant_with_fields(path, variant)
        if self.item.is_exhaustive:
            arms = " | ".join(f"{self.path}::{variant.json['name']} {{ .. }}" for variant in variants)
            yield f"fn has_no_other_variants(({arms}): {self.path}) {{}}"
        yield from self.impl_pins()

    def variant_with_fields(self, path: str, variant: Item) -> str:
        kind = variant.inner["kind"]
        fields = variant.children(kind["tuple"] if "tuple" in kind else kind["struct"]["fields"])
        pointer = f"fn({', '.join(self.speller().type(field.inner) for field in fields)}) -> {self.path}"
        if "tuple" in kind:
            return f"const _: {pointer} = {path};"
        names = ", ".join(field.json["name"] for field in fields)
        return f"const _: {pointer} = |{names}| {path} {{ {names} }};"

    def type_alias_pins(self) -> Iterator[str]:
        speller = self.speller()
        parameters = self.item.inner["generics"]["params"]
        names = ", ".join(parameter["name"] for parameter in parameters)
        aliased = speller.type(self.item.inner["type"])
        yield f"fn is_alias<{names}>(value: {self.path}<{names}>) -> [{aliased}; 1] {{ [value] }}"
        defaults = [parameter["kind"]["type"]["default"] for parameter in parameters]
        if any(defaults):
            short = ", ".join("()" for default in defaults if not default)
            full = ", ".join(speller.type(default) if default else "()" for default in defaults)
            yield f"const _: fn({self.path}<{short}>) -> {self.path}<{full}> = |value| value;"

    def trait_pins(self) -> Iterator[str]:
        """Only a sealed trait is supported: users cannot implement it, so it may gain items."""
        speller = self.speller()
        trait = self.item.inner
        bounds = [bound for bound in trait["bounds"] if SEAL not in bound["trait_bound"]["trait"]["path"]]
        assert len(bounds) < len(trait["bounds"]), "the trait is not sealed"
        yield f"fn has_supertraits<T: {self.path}>(value: T) -> impl {speller.bounds(bounds)} {{ value }}"
        for member in self.item.children(trait["items"]):
            assert member.kind == "assoc_const"
            name = member.json["name"]
            spelled = speller.type(member.inner["type"])
            yield f"fn pin_{name.lower()}<T: {self.path}>() -> {spelled} {{ T::{name} }}"
        implementations = self.item.children(trait["implementations"])
        clauses = [f"{speller.type(block.inner['for'])}: {self.path}" for block in implementations]
        yield f"fn is_implemented() where {', '.join(clauses)} {{}}"

    def impl_pins(self) -> Iterator[str]:
        """The compiler checks a `where` clause without parameters even if the function is never called."""
        clauses = []
        for block in self.item.children(self.item.inner["impls"]):
            trait = block.inner["trait"]
            if trait is None:
                yield from map(self.member, block.children(block.inner["items"]))
            elif not (block.inner["blanket_impl"] or block.inner["is_negative"]):
                clauses += self.trait_clauses(block)
        yield f"fn has_traits() where {', '.join(sorted(clauses))} {{}}"

    def member(self, member: Item) -> str:
        path = f"{self.path}::{member.json['name']}"
        if member.kind == "assoc_const":
            return f"const _: {self.speller().type(member.inner['type'])} = {path};"
        pin = self.function(path, member)
        return f'#[cfg(feature = "ndarray")] {pin}' if "ndarray::" in pin else pin

    def trait_clauses(self, block: Item) -> list[str]:
        trait = block.inner["trait"]
        if block.definition(trait["id"])[-1] in UNSTABLE_TRAITS:
            return []
        speller = self.speller()
        speller.elided = "'static"
        members = block.children(block.inner["items"])
        try:
            associated = tuple(
                f"{member.json['name']} = {speller.type(member.inner['type'])}"
                for member in members
                if member.kind == "assoc_type"
            )
            clause = f"{speller.type(block.inner['for'])}: {speller.path(trait, associated)}"
        except InternalError as internal:
            print(
                f"{self.path}: an impl that involves the internal {internal} is not pinned", file=sys.stderr
            )
            return []
        assert not block.inner["generics"]["params"], clause
        return [clause]


def main() -> None:
    folder = Path(sys.argv[1])
    crates = {
        name: json.loads((folder / f"{name}.json").read_text()) for name in [*PUBLIC_CRATES, INNER_CRATE]
    }
    items: dict[str, Item] = {}
    for name in PUBLIC_CRATES:
        root = Item(crates[name], crates[name]["index"][str(crates[name]["root"])])
        items.update(public_items(root, name, crates[INNER_CRATE]))
    public_paths = {item.definition(item.json["id"]): path for path, item in items.items()}

    version = crates[PUBLIC_CRATES[0]]["crate_version"]
    print(f"//! The public interface of version {version}. `pin_rust.py` wrote this file: do not edit it.")
    for path, item in sorted(items.items()):
        module = re.sub(r"(?<=[a-z])(?=[A-Z])|::", "_", path).lower()
        if item.kind == "function":
            module += "_fn"
        print(f"\nmod {module} {{", *Pinner(path, item, public_paths).pins(), "}", sep="\n")


if __name__ == "__main__":
    main()
