"""The record of what has been run, which lets a run resume, and the verdict on it.

A name is SUITE/TEST or SUITE/TEST/SUBTEST.
"""

import json
from collections import Counter
from dataclasses import asdict, dataclass

from tests.kuberay_e2e import expected
from tests.kuberay_e2e.go_tests import is_within

NOT_RUN = "not run"
# Go names a subtest only when it starts. So a test is "not run" until all its subtests have results, and then this.
NO_CASE = "no case"
ACCEPTED = ("passed", "differs", "cannot run")


@dataclass(frozen=True)
class Result:
    name: str
    outcome: str
    seconds: float = 0
    commit: str = ""
    output: str = ""


class Results:
    """Only appended to, so an interrupted run loses nothing and earlier attempts stay on record."""

    def __init__(self, folder):
        self.folder = folder
        self._file = folder / "results.jsonl"

    def add(self, result):
        with self._file.open("a") as file:
            file.write(f"{json.dumps(asdict(result))}\n")

    def latest(self, name):
        """The last result of `name` and of each case under it."""
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        results = (Result(**json.loads(line)) for line in lines)
        return {name: Result(name, NOT_RUN)} | {each.name: each for each in results if is_within(each.name, name)}

    def forget(self, name):
        for each in self.latest(name):
            self.add(Result(each, NOT_RUN))

    def settled(self, name):
        """The cases that need not run again."""
        return {each.name for each in self.latest(name).values() if self.verdict(each) in ACCEPTED}

    def cases(self, names):
        return [each for name in names for each in self.latest(name).values() if each.outcome != NO_CASE]

    def is_accepted(self, *names):
        return all(self.verdict(each) in ACCEPTED for each in self.cases(names))

    def verdict(self, result):
        difference = expected.DIFFERENCES.get(result.name)
        if difference and result.outcome == "passed" and not difference.is_race:
            return "no longer differs"
        if difference and result.outcome == "failed":
            output = (self.folder / result.output / "output.log").read_text(errors="replace")
            return "differs" if difference.shows in output else "failed"
        return result.outcome

    def row(self, result):
        verdict = self.verdict(result)
        row = f"{verdict:17} {result.seconds:5.0f} s  {result.commit:13}  {result.name}"
        if verdict == "differs":
            return f"{row}\n    {expected.DIFFERENCES[result.name].gain}"
        if verdict == "cannot run":
            return f"{row}\n    {expected.CANNOT_RUN[result.name]}"
        return row if verdict in ("passed", NOT_RUN) else f"{row}\n    See {self.folder / result.output}"

    def table(self, names):
        cases, suites = self.cases(names), {}
        for each in cases:
            suites.setdefault(each.name.split("/")[0], Counter())[self.verdict(each)] += 1
        totals = (
            f"{suite}: {', '.join(f'{n} {word}' for word, n in count.items())}" for suite, count in suites.items()
        )
        return "\n".join([*map(self.row, cases), "", *totals])
