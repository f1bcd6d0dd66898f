"""CPU time and memory of processes, as Linux counts them."""

import os
import re
from pathlib import Path


def family(pid: int) -> list[int]:
    """The process and its children, such as the NATS that `run` starts."""
    return [pid, *(int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if _parent(stat) == pid)]


def cpu_seconds(*pids: int) -> float:
    ticks = (int(field) for pid in pids for field in _fields(Path(f"/proc/{pid}/stat"))[11:13])
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def machine_cpu_seconds() -> float:
    user, nice, system, _idle, _waiting, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def megabytes(*pids: int, peak: bool = True) -> float:
    """Resident, in millions of bytes. The peaks of several processes are added, though they may not coincide."""
    line = re.compile(rf"Vm{'HWM' if peak else 'RSS'}:\s+(\d+) kB")
    return sum(int(line.findall(Path(f"/proc/{pid}/status").read_text())[0]) for pid in pids) * 1024 / 1e6


def _fields(stat: Path) -> list[str]:
    return stat.read_text().rpartition(")")[2].split()


def _parent(stat: Path) -> int | None:
    try:
        return int(_fields(stat)[1])
    except (OSError, IndexError):
        return None
