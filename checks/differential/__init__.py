"""Runs generated statements on Tamis, in several modes, and compares the rows with DuckDB's.

    export TAMIS=target/release/tamis PYTHONPATH=python
    python -m checks.differential --seeds 0..10000 --jobs 3

A seed gives one statement, as a typed tree (`tree`, made by `statements`). The tree is rendered in
each engine's dialect (`tamis_sql`, `duckdb_sql`), run (`oracle`, and `engine` in each of the
`modes`) and judged (`judging`). If it fails, it is reduced (`shrinking`) and grouped (`failures`).

Where the dialects differ, DuckDB's text spells out what Tamis's manual says. The comparison makes
no allowance. A change to the generator changes every seed's statement, so keep a failure as the
script that is printed, not as its seed.
"""
