"""Runs every case of a test. A failed subtest often ends its parent, which is then run again for the others."""

import tempfile
from pathlib import Path

from tests.kuberay_e2e import expected, go_tests
from tests.kuberay_e2e.go_tests import is_within
from tests.kuberay_e2e.results import NO_CASE, NOT_RUN, Result


async def run_cases(name, results, commit, attempt):
    """`await attempt(name, flags, folder)` says whether Go succeeded, and leaves its output.log in the folder."""
    if results.is_accepted(name):
        return
    suite, _, test = name.partition("/")
    results.add(Result(name, NOT_RUN))
    for case in expected.CANNOT_RUN:
        if is_within(case, name):
            results.add(Result(case, "cannot run"))
    done = {each.partition("/")[2] for each in results.settled(name)}
    while test not in done:
        flags = [f"-test.run={go_tests.pattern(test)}", f"-test.skip={go_tests.pattern(*sorted(done))}"]
        folder = Path(tempfile.mkdtemp(prefix=f"{test.split('/')[0]}-", dir=results.folder))
        (folder / "output.log").touch()
        succeeded = True  # An interruption fails no case, and those that had ended still count.
        try:
            succeeded = await attempt(name, flags, folder)
        finally:
            output = (folder / "output.log").read_text(errors="replace")
            found = go_tests.outcomes(output, test, succeeded=succeeded, left_out=done)
            for case, (outcome, seconds) in found.items():
                results.add(result := Result(f"{suite}/{case}", outcome, seconds, commit, folder.name))
                print(results.row(result), flush=True)
        is_last = succeeded or found.keys() <= done
        done |= found.keys()
        if is_last:
            break
    # What is left are parents, and misspelt names from an earlier run.
    for each in results.latest(name) if done and test not in done else ():
        if each.partition("/")[2] not in done:
            results.add(Result(each, NO_CASE))
