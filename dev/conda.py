"""Install conda-forge packages into a folder, with no conda program."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder: Path, specs: list[str], cache: Path, prefix: Path | None) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache / "packages", alternative_target_prefix=prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="where downloads are kept")
    parser.add_argument("--prefix", type=Path, help="where the folder will be at run time, if elsewhere")
    parser.add_argument("folder", type=Path)
    parser.add_argument("specs", nargs="+")
    options = parser.parse_args()
    asyncio.run(install(options.folder, options.specs, options.cache, options.prefix))
    # rattler's threads can outlive the interpreter and crash its shutdown.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
