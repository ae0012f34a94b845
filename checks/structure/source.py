"""Reads a Cargo workspace into crates and modules, and finds where a path's item is defined."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tomllib
import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))

RustPath = tuple[str, ...]


def text(node: Node | None) -> str:
    return node.text.decode() if node is not None and node.text is not None else ""


def name_of(item: Node) -> str:
    return text(item.child_by_field_name("name"))


def descendants(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.children))


def preamble(item: Node) -> list[str]:
    """The attributes and comments above an item."""
    lines: list[str] = []
    node = item.prev_sibling
    while node is not None and node.type in ("attribute_item", "line_comment"):
        lines.insert(0, text(node).strip())
        node = node.prev_sibling
    return lines


def imported_paths(node: Node, prefix: RustPath = ()) -> Iterator[tuple[str, RustPath]]:
    """Each name that the argument of a `use` brings in, and the path that it stands for."""
    if node.type == "use_list":
        for child in node.named_children:
            yield from imported_paths(child, prefix)
    elif node.type == "scoped_use_list":
        start = tuple(text(node.child_by_field_name("path")).split("::"))
        yield from imported_paths(node.named_children[-1], prefix + start)
    elif node.type != "line_comment":
        written, _, alias = text(node).partition(" as ")
        path = prefix if written == "self" else prefix + tuple(written.split("::"))
        yield alias or path[-1], path


@dataclass(eq=False)
class Module:
    """One source file. A module written inside a file, such as its tests, is part of that file."""

    file: Path
    path: RustPath
    parent: Module | None
    root: Node
    children: dict[str, Module] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path, path: RustPath = (), parent: Module | None = None) -> Module:
        module = cls(file, path, parent, PARSER.parse(file.read_bytes()).root_node)
        for item in module.root.children:
            if item.type == "mod_item" and item.child_by_field_name("body") is None:
                name = name_of(item)
                directory = (
                    file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
                )
                alone = directory / f"{name}.rs"
                child = alone if alone.exists() else directory / name / "mod.rs"
                module.children[name] = cls.read(child, (*path, name), module)
        return module

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    @cached_property
    def imports(self) -> dict[str, RustPath]:
        uses = [item for item in self.root.children if item.type == "use_declaration"]
        return dict(pair for use in uses for pair in imported_paths(use.named_children[-1]))

    def written_paths(self) -> Iterator[RustPath]:
        """Every path in the file's product code, whether imported or spelled out where it is used."""
        pending = [item for item in self.root.children if item.type != "mod_item"]
        while pending:
            node = pending.pop()
            if node.type == "use_declaration":
                yield from (path for _, path in imported_paths(node.named_children[-1]))
            elif node.type in ("scoped_identifier", "scoped_type_identifier"):
                yield tuple(text(node).split("::"))
            elif node.type != "visibility_modifier":
                pending.extend(node.children)

    def resolve(self, path: RustPath) -> Module | None:
        """The module that defines a path's item, through any re-exports. None for another crate's."""
        first, rest = path[0], path[1:]
        module: Module | None
        if first == "crate":
            module = self if self.parent is None else self.parent.resolve(("crate",))
        elif first == "super":
            module = self.parent
        elif first == "self":
            module = self
        elif first in self.children:
            module = self.children[first]
        elif first in self.imports and self.imports[first][0] != first:
            return self.resolve(self.imports[first] + rest)
        else:
            return None
        if module is None or not rest:
            return module
        leads_on = rest[0] == "super" or rest[0] in module.children or rest[0] in module.imports
        return module.resolve(rest) if leads_on else module


@dataclass
class Crate:
    """A member of the workspace."""

    directory: Path
    manifest: dict[str, Any]
    root: Module

    @property
    def name(self) -> str:
        return str(self.manifest["package"]["name"])

    @classmethod
    def read(cls, directory: Path) -> Crate:
        library = directory / "src/lib.rs"
        root = Module.read(library if library.exists() else directory / "src/main.rs")
        return cls(directory, read_manifest(directory), root)


def read_manifest(directory: Path) -> dict[str, Any]:
    return tomllib.loads((directory / "Cargo.toml").read_text())


def read_crates(workspace: Path) -> dict[str, Crate]:
    crates = (Crate.read(path.parent) for path in sorted(workspace.glob("crates/*/Cargo.toml")))
    return {crate.name: crate for crate in crates}
