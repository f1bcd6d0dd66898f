"""Grades, shows and records the corpus. Each NAME is a case or a batch, and none means all."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from rayledger_proto.incidents import CLAIM_FIELDS
from tests.corpus import storage
from tests.corpus.grading import GRADES, grade, in_reading_order, run_rules
from tests.corpus.labels import all_cases, select


def grade_all(options):
    cases, modes = _recorded(options), [options.mode] if options.mode else storage.MODES
    tasks = [(case.name, mode) for mode in modes for case in cases]
    with ProcessPoolExecutor(options.jobs) as pool:
        results = dict(zip(tasks, pool.map(_grade, tasks), strict=True))
    for (name, mode), result in results.items():
        if options.verbose or result.grade != "right":
            after = "" if result.seconds is None else f" (after {result.seconds:.0f} s)"
            print(f"{mode:8} {result.grade:10} {name}: {result.reason[:200]}{after}")
    groups = {
        batch: [case for case in cases if case.batch == batch] for batch in sorted({case.batch for case in cases})
    }
    groups["all failures"] = [case for case in cases if case.is_failure]
    print(
        f"\n| Mode | Batch | Cases | {' | '.join(map(str.capitalize, GRADES))} | Wrong, stated as seen |\n"
        + "|---" * 9
        + "|"
    )
    for mode in modes:
        for batch, members in groups.items():
            own = [results[case.name, mode] for case in members]
            counts = Counter(each.grade for each in own)
            cells = [
                mode,
                batch,
                len(own),
                *(counts[name] for name in GRADES),
                sum(each.stated_as_seen for each in own),
            ]
            print(f"| {' | '.join(map(str, cells))} |")


def show(options):
    for case in _recorded(options):
        mode = options.mode or "manage"
        recording, rounds = run_rules(case, mode)
        result, shown = grade(case, mode), in_reading_order(rounds.incidents)
        print(f"\n=== {case.name}, until {recording.until:%T}: {result.grade}. {result.reason}\n{case.story}")
        for incident in [*shown, *(each for each in rounds.incidents if each not in shown)]:
            _print_incident(incident, in_full=incident in shown or options.verbose)
        for event in recording.events if options.events else ():
            if options.events in event.type:
                print(f"{event.time:%T} {event.type} {event.data.model_dump_json(exclude_defaults=True)}")


def record(options):
    tests = [f"tests/cluster/test_corpus.py::test_case[{case.name}]" for case in select(options.names)]
    command = [sys.executable, "-m", "pytest", "-v", "-n", str(options.jobs), "--maxschedchunk", "1", *tests]
    os.execve(sys.executable, command, os.environ | {"RECORD_CORPUS": "1"})


def _recorded(options):
    cases = select(options.names)
    if missing := [case.name for case in cases if not storage.file_of(case).exists()]:
        print(f"not recorded: {', '.join(missing)}", file=sys.stderr)
    return [case for case in cases if case.name not in missing]


@cache
def _by_name():
    return {case.name: case for case in all_cases()}


def _grade(task):
    return grade(_by_name()[task[0]], task[1])


def _print_incident(incident, *, in_full):
    state = incident.ending or incident.state
    print(f"* {incident.opened_at:%T} {incident.kind}, {incident.severity}, {state}: {incident.summary}")
    if in_full:
        for field in CLAIM_FIELDS:
            for claim in getattr(incident, field):
                output = f"\n      | {claim.output}" if claim.output else ""
                print(f"    {field}, {'seen' if claim.seen else 'inferred'}: {claim.text}{output}")
        for field in ("blame", "unknown", "not_allowed", "remedy", "command"):
            if value := getattr(incident, field):
                print(f"    {field}: {value}")


if __name__ == "__main__":
    commands = {"grade": grade_all, "show": show, "record": record}
    parser = argparse.ArgumentParser(prog="python -m tests.corpus", description=__doc__)
    parser.add_argument("command", choices=commands, help="`record` runs under `dev/cluster exec`")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--mode", choices=storage.MODES)
    parser.add_argument("-j", "--jobs", type=int, default=2, help="how many cases at once")
    parser.add_argument("-v", "--verbose", action="store_true", help="also right answers, and incidents that ended")
    parser.add_argument("--events", metavar="TEXT", help="with `show`: the events whose type has this in it")
    arguments = parser.parse_intermixed_args()
    commands[arguments.command](arguments)
