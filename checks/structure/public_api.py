"""Lists what users can name: the exports of the `tamis` crate and of the Python package."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tree_sitter import Node

from .source import Crate, Module, RustPath, imported_paths, name_of, preamble, text


def is_public(item: Node) -> bool:
    return any(text(child) == "pub" for child in item.children)


def one_line(node: Node, end: Node | None = None) -> str:
    """A node's text up to `end`, without its comments and line breaks."""
    written = (node.text or b"")[: end.start_byte - node.start_byte if end else None].decode()
    line = " ".join(re.sub(r"//.*", "", written).split())
    return re.sub(r"\( |,? \)", lambda match: match[0].strip(", "), line)


def head(item: Node) -> str:
    """An item without its body, after the attributes that a caller can observe."""
    shown = [line for line in preamble(item) if line.startswith(("#[derive", "#[non_exhaustive"))]
    return " ".join([*shown, one_line(item, item.child_by_field_name("body"))])


def definition(crates: Mapping[str, Crate], module: Module, path: RustPath) -> tuple[Module, str]:
    """The module and name under which an exported item is defined, in whichever crate."""
    name = path[-1]
    if other := crates.get(path[0].replace("_", "-")):
        return definition(crates, other.root, ("self", *path[1:]))
    holder = module.resolve(path[:-1])
    if holder is None:
        raise LookupError(f"{'::'.join(path)} is not defined in this workspace")
    if name in holder.imports:
        return definition(crates, holder, holder.imports[name])
    return holder, name


def describe(module: Module, name: str) -> Iterator[str]:
    """An item, with its fields or variants, and the methods and traits that its file gives it."""
    for item in module.root.children:
        body = item.child_by_field_name("body")
        members = body.named_children if body else []
        if name_of(item) == name:
            yield head(item)
            for member in members if item.type != "function_item" else []:
                if member.type == "enum_variant" or is_public(member):
                    yield f"    {one_line(member)}"
        elif item.type == "impl_item" and text(item.child_by_field_name("type")) == name:
            if item.child_by_field_name("trait"):
                yield f"    {head(item)}"
            yield from (f"    {head(member)}" for member in members if is_public(member))


def rust_api(crates: Mapping[str, Crate]) -> Iterator[str]:
    root = crates["tamis"].root
    uses = [item for item in root.root.children if item.type == "use_declaration"]
    exports = [pair for use in uses if is_public(use) for pair in imported_paths(use.children[-2])]
    for name, path in sorted(exports):
        if len(path) == 1:
            yield f"pub use {name}"
        else:
            yield from describe(*definition(crates, root, path))


def python_api(statements: list[ast.stmt], indent: str = "") -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.Assign) and not indent:
            names = (target.id for target in statement.targets if isinstance(target, ast.Name))
            yield from (name for name in names if not name.startswith("_"))
        elif isinstance(statement, (ast.ClassDef, ast.FunctionDef)):
            if statement.name.startswith("_") and not statement.name.endswith("__"):
                continue
            if isinstance(statement, ast.FunctionDef):
                yield f"{indent}def {statement.name}({ast.unparse(statement.args)})"
            else:
                yield f"class {statement.name}({', '.join(map(ast.unparse, statement.bases))})"
                yield from python_api(statement.body, "    ")


def listing(workspace: Path, crates: Mapping[str, Crate]) -> str:
    lines = ["# Rust: the tamis crate", *rust_api(crates)]
    for file in sorted((workspace / "python/tamis").glob("*.py")):
        lines += ["", f"# Python: tamis/{file.name}", *python_api(ast.parse(file.read_text()).body)]
    return "\n".join(lines) + "\n"
