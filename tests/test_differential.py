"""A short run of `checks.differential`, which compares Tamis with DuckDB in every default mode."""

from conftest import BINARY

from checks.differential.judging import Outcome
from checks.differential.runner import Options, Runner
from checks.differential.summary import MOST_REFUSED_SHARE

# Far enough apart to meet several sets of tables. With over 200, one refusal is under 0.5%.
SEEDS = range(0, 1000, 4)


def test_random_statements_agree_with_duckdb():
    shown = [Outcome.WRONG, Outcome.INTERNAL, Outcome.REFUSED]
    options = Options(SEEDS, BINARY, jobs=2, timeout=60, shown=shown, most_shrunk=3)
    summary = Runner(options, print).run()
    print(summary)

    assert summary.cases[Outcome.WRONG] == 0
    assert summary.cases[Outcome.INTERNAL] == 0
    assert summary.cases[Outcome.REFUSED] < MOST_REFUSED_SHARE * summary.judged
    assert summary.judged >= 0.98 * len(SEEDS)
    assert summary.cases_with_rows >= 0.7 * len(SEEDS)
