"""Times a command of rayledger, from the start of its process to the end."""

import subprocess
import sys
from typing import NamedTuple

from tests.support.programs import RAYLEDGER

# Linux starts a child's peak at its parent's, so the parent must be a small process.
STOPWATCH = """
import resource, subprocess, sys, time
started = time.monotonic()
status = subprocess.call(sys.argv[1:], stderr=subprocess.STDOUT)
print(time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def timed(*arguments: object) -> Timed:
    words = [str(each) for each in arguments]
    ran = subprocess.run([sys.executable, "-c", STOPWATCH, RAYLEDGER, *words], capture_output=True, text=True)
    if ran.returncode:
        raise RuntimeError(f"rayledger {' '.join(words)} failed:\n{(ran.stdout + ran.stderr)[-2000:]}")
    seconds, kibibytes = map(float, ran.stderr.split())
    return Timed(seconds, kibibytes * 1024 / 1e6, ran.stdout)
