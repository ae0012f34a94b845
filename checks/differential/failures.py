"""Shrinks failures, and sorts them into groups that are each shown once."""

from __future__ import annotations

from dataclasses import replace

from .cases import Case
from .engine import Engine
from .judging import Trial, error_gist
from .oracle import NoOracleError, Oracle
from .shrinking import shrink
from .signatures import signature
from .tree import Statement


def group_of(trial: Trial, is_shrunk: bool) -> str:
    """An error's message, or what it takes to get a wrong answer, in the first mode that does."""
    cause = signature(trial.case.statement) if is_shrunk else "not shrunk"
    return error_gist(trial.actual) or f"{trial.mode.name}: {cause}"


def shrunk(trial: Trial, oracle: Oracle, engine: Engine, seconds: float) -> Trial:
    """The smallest trial that is found in this time to have the same outcome and message."""
    smallest, message = trial, error_gist(trial.actual)

    def still_fails(statement: Statement) -> bool:
        nonlocal smallest
        case = Case(trial.case.seed, statement)
        actual = engine.run(case, trial.mode)
        if error_gist(actual) != message:
            return False
        try:
            expected = oracle.answer(case)
        except NoOracleError:
            return False
        candidate = replace(trial, case=case, expected=expected, actual=actual)
        if candidate.outcome != trial.outcome:
            return False
        smallest = candidate
        return True

    shrink(trial.case.statement, still_fails, seconds)
    return smallest
