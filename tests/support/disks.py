"""A disk small enough to fill."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest


class SmallDisk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self, leaving=0):
        with suppress(OSError), (self.folder / "ballast").open("ab", buffering=0) as ballast:
            while shutil.disk_usage(self.folder).free > leaving:
                ballast.write(bytes(1 << 20))

    def empty(self):
        (self.folder / "ballast").unlink()


@contextmanager
def mounted(folder, megabytes):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        yield SmallDisk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
