"""The cases of the corpus and their labels. A label is model-labelled, from the trigger and not from any answer.

A case is a function of a `Scene`, in a module of `cases/`. The module's name gives its batch: `public_2` is a batch,
and `known_jobs` is part of the batch `known`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

CASES = Path(__file__).parent / "cases"


@dataclass(frozen=True, kw_only=True)
class Case:
    run: Callable
    story: str
    """What happens. For a failure, that is its true cause."""
    source: str = ""
    """The public report that it reproduces."""
    says: tuple[str, ...] = ()
    """Patterns that the leading incident must all match to be right. Case is ignored."""
    never: tuple[str, ...] = ()
    """Patterns of causes or advice that would be wrong."""
    kinds: tuple[str, ...] = ()
    """The incident kinds that are true of it, besides those that name only a symptom."""
    blame: str = ""
    """For a job whose failure is plainly the "user"'s or the "platform"'s."""
    pages: bool | None = None
    """Whether it deserves a critical incident, or None if either is fair."""
    advice: tuple[str, ...] = ()
    """The kinds whose advice it follows after the verdict."""
    idle_hours: float = 0
    """For how long the grader lets the clock run on after the recording."""

    @property
    def name(self):
        return self.run.__name__.replace("_", "-")

    @property
    def batch(self):
        return re.match(r"[a-z]+(_\d+)?", self.run.__module__.rpartition(".")[2])[0].replace("_", "-")

    @property
    def is_failure(self):
        return bool(self.says)


def failure(story, *, says, **label):
    return lambda run: Case(run=run, story=story, says=tuple(says), **label)


def ordinary(story, **label):
    return lambda run: Case(run=run, story=story, pages=False, **label)


def all_cases():
    modules = (import_module(f"tests.corpus.cases.{file.stem}") for file in sorted(CASES.glob("*.py")))
    cases = list(
        {id(each): each for module in modules for each in vars(module).values() if isinstance(each, Case)}.values()
    )
    names = [case.name for case in cases]
    assert len(set(names)) == len(names), f"named twice: { {name for name in names if names.count(name) > 1} }"
    return cases


def select(names):
    """The cases with these names or in these batches, or with no name given, all."""
    cases = all_cases()
    if unknown := set(names) - {case.name for case in cases} - {case.batch for case in cases}:
        raise SystemExit(f"no such case or batch: {', '.join(sorted(unknown))}")
    return [case for case in cases if not names or {case.name, case.batch} & set(names)]
