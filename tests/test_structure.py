"""The source keeps to its architecture, and its public API changes only on purpose."""

import os
from pathlib import Path

import pytest

from checks.structure import public_api, rules
from checks.structure.source import Crate, read_crates

WORKSPACE = Path(__file__).parent.parent
CRATES = read_crates(WORKSPACE)

# The layers: for each of these dependencies, the only crates that may have it.
ALLOWED_USERS = {
    "tamis-cli": {"tamis-python"},
    "tamis-python": set(),
    "tamis-server": {"tamis-cli"},
    "tamis": {"tamis-cli", "tamis-python", "tamis-server"},
    "tamis-functions": {"tamis"},
    "tamis-lake": {"tamis"},
    "tamis-sql": {"tamis", "tamis-lake", "tamis-server"},
    "tamis-catalog": {"tamis"},
    "tamis-storage": {"tamis", "tamis-lake"},
    "tamis-model": {
        "tamis",
        "tamis-functions",
        "tamis-lake",
        "tamis-sql",
        "tamis-catalog",
        "tamis-storage",
        "tamis-server",
    },
    "datafusion": {"tamis", "tamis-functions"},
    "sqlparser": {"tamis", "tamis-sql", "tamis-server"},
    "rusqlite": {"tamis-catalog"},
    "tokio-postgres": {"tamis-catalog"},
    "object_store": {"tamis-storage"},
    "hdfs-native-object-store": {"tamis-storage"},
    "arrow-avro": {"tamis-storage"},
    "calamine": {"tamis-storage"},
    "parquet": {"tamis-storage"},
}


@pytest.mark.parametrize("name", CRATES)
def test_a_crate_keeps_to_the_rules(name):
    crate = CRATES[name]
    broken = [
        *rules.forbidden_dependencies(crate, ALLOWED_USERS),
        *rules.unused_dependencies(crate),
        *rules.import_circles(crate),
        *rules.missing_docs(crate),
    ]
    assert broken == []


def test_the_engines_modules_import_downward():
    assert list(rules.upward_imports(CRATES["tamis"])) == []


def test_the_workspace_declares_only_what_is_used():
    assert list(rules.unused_declarations(WORKSPACE, CRATES)) == []


def test_the_public_api_is_as_listed():
    """After a change that is meant, run this with TAMIS_REWRITE=1 and review the diff."""
    listing = public_api.listing(WORKSPACE, CRATES)
    committed = WORKSPACE / "tests/public-api.txt"
    if os.environ.get("TAMIS_REWRITE"):
        committed.write_text(listing)
    assert listing == committed.read_text()


def test_each_rule_finds_a_crate_that_breaks_it(tmp_path):
    files = {
        "Cargo.toml": '[package]\nname = "faulty"\n[dependencies]\nrusqlite = "1"\nregex = "1"',
        "src/lib.rs": "//! Doc.\nmod upper;\nmod lower;\npub use upper::Upper;\nfn helper() {}",
        "src/upper.rs": "//! Doc.\nuse crate::lower::{Lower};\n/// Doc.\npub struct Upper(Lower);",
        "src/lower.rs": "use regex::Regex;\npub struct Lower(crate::Upper);\nuse crate::helper;",
    }
    (tmp_path / "src").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    crate = Crate.read(tmp_path)

    def found(lines):
        return [line.replace(f"{tmp_path}/", "") for line in lines]

    assert found(rules.import_circles(crate)) == [
        "src: upper -> lower -> upper",
        "src/lower.rs imports crate::helper from the crate's root",
    ]
    assert found(rules.upward_imports(crate)) == [
        "faulty: lower imports from upper, which is above it"
    ]
    assert found(rules.forbidden_dependencies(crate, ALLOWED_USERS)) == [
        "faulty must not depend on rusqlite"
    ]
    assert found(rules.unused_dependencies(crate)) == ["faulty does not use rusqlite"]
    assert found(rules.missing_docs(crate)) == [
        "src/lower.rs has no doc",
        "src/lower.rs: Lower has no doc",
    ]
