"""Times a command of rayledger, from the start of its process to the end."""

import os
import subprocess
import time
from typing import NamedTuple

from tests.support.programs import RAYLEDGER


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def timed(*arguments: object) -> Timed:
    started = time.monotonic()
    with subprocess.Popen([RAYLEDGER, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        output = child.stdout.read().decode()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"rayledger {' '.join(map(str, arguments))} failed:\n{output[-2000:]}")
    return Timed(time.monotonic() - started, used.ru_maxrss * 1024 / 1e6, output)
