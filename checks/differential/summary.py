"""Counts the outcomes of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from .judging import Outcome, Trial, gist

MOST_REFUSED_SHARE = 0.005
_WORST_FIRST = list(Outcome)
_MOST_MESSAGES_SHOWN = 60
_MOST_SEEDS_SHOWN = 4


@dataclass
class Summary:
    """The outcomes so far. A case counts once, as the worst of its outcomes in the modes."""

    cases: Counter[Outcome] = field(default_factory=Counter)
    by_mode: dict[str, Counter[Outcome]] = field(default_factory=lambda: defaultdict(Counter))
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    cases_with_rows: int = 0
    # The seeds of the cases that were not right, by outcome and then by likely cause.
    groups: dict[Outcome, dict[str, list[int]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    @property
    def total(self) -> int:
        return sum(self.cases.values())

    @property
    def judged(self) -> int:
        return self.total - self.cases[Outcome.NO_ORACLE]

    def has_passed(self) -> bool:
        has_faults = self.cases[Outcome.WRONG] or self.cases[Outcome.INTERNAL]
        return not has_faults and self.cases[Outcome.REFUSED] < MOST_REFUSED_SHARE * self.judged

    def add_unjudged(self, seed: int, reason: str) -> None:
        self.cases[Outcome.NO_ORACLE] += 1
        self.groups[Outcome.NO_ORACLE][gist(reason)].append(seed)

    def add(self, trials: Sequence[Trial]) -> Trial:
        """Counts one case's trials, and gives the worst."""
        for trial in trials:
            self.by_mode[trial.mode.name][trial.outcome] += 1
        worst = min(trials, key=lambda trial: _WORST_FIRST.index(trial.outcome))
        self.cases[worst.outcome] += 1
        self.cases_with_rows += bool(worst.expected.rows)
        return worst

    def counts(self) -> str:
        counts = ", ".join(f"{self.cases[outcome]} {outcome.value}" for outcome in Outcome)
        return f"{self.total} cases: {counts}"

    def __str__(self) -> str:
        lines = []
        for outcome in reversed(Outcome):
            groups = sorted(self.groups[outcome].items(), key=lambda group: -len(group[1]))
            lines += [f"{outcome.value}:"] if groups else []
            for message, seeds in groups[:_MOST_MESSAGES_SHOWN]:
                examples = " ".join(map(str, seeds[:_MOST_SEEDS_SHOWN]))
                lines.append(f"{len(seeds):7}  {message}  [seeds {examples}]")
            if rest := sum(len(seeds) for _, seeds in groups[_MOST_MESSAGES_SHOWN:]):
                lines.append(f"{rest:7}  others")
        outcomes = [outcome for outcome in Outcome if outcome != Outcome.NO_ORACLE]
        titles = "".join(f"{outcome.value:>16}" for outcome in outcomes)
        lines += ["", f"{'':16}{'ms a case':>10}{titles}"]
        for name, seconds in self.seconds.items():
            counts = self.by_mode.get(name)
            cells = "".join(f"{counts[outcome]:16}" for outcome in outcomes) if counts else ""
            lines.append(f"{name:16}{1000 * seconds / max(self.total, 1):10.1f}{cells}")
        with_rows, refused = (
            count / max(self.judged, 1)
            for count in (self.cases_with_rows, self.cases[Outcome.REFUSED])
        )
        shares = (
            f"Of those with an oracle, {with_rows:.0%} have rows and {refused:.2%} are refused."
        )
        return "\n".join([*lines, "", self.counts(), shares])
