"""What a compiled Go test program prints, and how to tell it which tests to run."""

import re

FLAGS = ["-test.v=test2json", "-test.parallel=1", "-test.timeout=2h"]
# With those flags, Go marks its own lines with this character, so a test's output cannot pass for one.
STARTED = re.compile(r"\x16=== (?:RUN|CONT) +(\S+)")
ENDED = re.compile(r"\x16 *--- (PASS|FAIL|SKIP): (\S+) \(([\d.]+)s\)")
OUTCOMES = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def pattern(*names):
    """What -test.run and -test.skip take to mean exactly these tests or subtests."""
    return "|".join("/".join(f"^{re.escape(part)}$" for part in name.split("/")) for name in names)


def is_under(name, parent):
    return name.startswith(f"{parent}/")


def is_within(name, parent):
    return name == parent or is_under(name, parent)


def outcomes(output, test, *, succeeded, left_out=()):
    """The outcome and seconds of each case within `test`, from one run's output.

    A case is a test without subtests. A parent counts too if it failed where none of its subtests did. If the program
    crashed or timed out, the test that ran last has failed.
    """
    started = [name for name in STARTED.findall(output) if is_within(name, test)]
    ended = {name: (OUTCOMES[word], float(time)) for word, name, time in ENDED.findall(output) if name in started}
    if not succeeded and all(outcome != "failed" for outcome, _ in ended.values()):
        ended[[test, *(name for name in started if name not in ended)][-1]] = ("failed", 0.0)
    failed = [name for name, (outcome, _) in ended.items() if outcome == "failed"]

    def is_case(name):
        return not any(is_under(other, name) for other in (failed if name in failed else [*started, *left_out]))

    return {name: result for name, result in ended.items() if is_case(name)}
