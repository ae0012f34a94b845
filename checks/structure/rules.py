"""The rules. Each gives a line for every place that breaks it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from .source import Crate, Module, descendants, name_of, preamble, read_manifest

TYPE_ITEMS = ("struct_item", "enum_item", "trait_item", "type_item")


def sibling_imports(parent: Module) -> dict[str, set[str]]:
    """For each child of a module, the other children that it or its own modules import from."""
    depth = len(parent.path)
    graph: dict[str, set[str]] = {name: set() for name in parent.children}
    for name, child in parent.children.items():
        for module in child.walk():
            for path in module.written_paths():
                target = module.resolve(path)
                if target and len(target.path) > depth and target.path[:depth] == parent.path:
                    graph[name].add(target.path[depth])
        graph[name].discard(name)
    return graph


def import_circles(crate: Crate) -> Iterator[str]:
    """Siblings import one way, and nothing imports what the crate's root defines.

    Below the root, a directory's `mod.rs` may define the type that its files extend.
    """
    for parent in crate.root.walk():
        try:
            TopologicalSorter(sibling_imports(parent)).prepare()
        except CycleError as error:
            yield f"{parent.file.parent}: {' -> '.join(reversed(error.args[1]))}"
    for module in crate.root.walk():
        inward = {path for path in module.written_paths() if module.resolve(path) is crate.root}
        if module is not crate.root and inward:
            yield f"{module.file} imports {'::'.join(min(inward))} from the crate's root"


def upward_imports(crate: Crate) -> Iterator[str]:
    """A module imports only from those that the crate's root declares after it."""
    order = list(crate.root.children)
    for name, imported in sibling_imports(crate.root).items():
        for other in sorted(imported):
            if order.index(other) < order.index(name):
                yield f"{crate.name}: {name} imports from {other}, which is above it"


def forbidden_dependencies(crate: Crate, allowed_users: Mapping[str, set[str]]) -> Iterator[str]:
    """A dependency that `allowed_users` lists is used only by the crates that it names."""
    for dependency in crate.manifest.get("dependencies", {}):
        if crate.name not in allowed_users.get(dependency, {crate.name}):
            yield f"{crate.name} must not depend on {dependency}"


def unused_dependencies(crate: Crate) -> Iterator[str]:
    """Each dependency is named in the code, or is listed as being there only for its features."""
    metadata = crate.manifest["package"].get("metadata", {})
    for_features = metadata.get("only-for-features", [])
    for section, pattern in [("dependencies", "src/**/*.rs"), ("dev-dependencies", "**/*.rs")]:
        code = "\n".join(file.read_text() for file in crate.directory.glob(pattern))
        code = re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)
        for dependency in crate.manifest.get(section, {}):
            name = dependency.replace("-", "_")
            is_named = re.search(rf"(?<![\w:]){name}::|(?<!\w)::{name}::|\buse {name};", code)
            if not is_named and dependency not in for_features:
                yield f"{crate.name} does not use {dependency}"


def unused_declarations(workspace: Path, crates: Mapping[str, Crate]) -> Iterator[str]:
    """Some crate depends on each dependency that the workspace declares."""
    used = {
        dependency
        for crate in crates.values()
        for section in ("dependencies", "dev-dependencies")
        for dependency in crate.manifest.get(section, {})
    }
    for dependency in read_manifest(workspace)["workspace"]["dependencies"]:
        if dependency not in used:
            yield f"no crate depends on {dependency}"


def missing_docs(crate: Crate) -> Iterator[str]:
    """Every file, type and trait has a doc."""
    for module in crate.root.walk():
        if not module.file.read_text().startswith("//!"):
            yield f"{module.file} has no doc"
        for item in descendants(module.root):
            is_associated = item.parent is not None and item.parent.type == "declaration_list"
            if item.type not in TYPE_ITEMS or (item.type == "type_item" and is_associated):
                continue
            if not any(line.startswith("///") for line in preamble(item)):
                yield f"{module.file}: {name_of(item)} has no doc"
