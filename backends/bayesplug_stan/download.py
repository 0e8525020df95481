"""Installs a conda-forge package: `python -m bayesplug_stan.download SPEC PREFIX`.

It is a process of its own so that Ctrl-C can stop it at once, and so that a notebook's event loop is not in its way.
BAYESPLUG_CONDA_CHANNEL names a mirror to use in place of conda-forge.
"""

import asyncio
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import rattler

PATIENCE = 300
"""Seconds for the index, and six times as many for the packages. Rattler would wait for ever on a silent network."""


async def install(spec: str, prefix: Path) -> None:
    channel = os.environ.get("BAYESPLUG_CONDA_CHANNEL") or "conda-forge"
    with TemporaryDirectory(dir=prefix) as downloads:
        # Not every mirror of conda-forge serves the sharded index.
        gateway = rattler.Gateway(Path(downloads, "index"), rattler.SourceConfig(sharded_enabled=False))
        machine = rattler.VirtualPackage.detect()
        async with asyncio.timeout(PATIENCE):
            records = await rattler.solve([channel], [spec], gateway=gateway, virtual_packages=machine)
        async with asyncio.timeout(6 * PATIENCE):
            await rattler.install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


def main(spec: str, prefix: str) -> NoReturn:
    status = 0
    try:
        asyncio.run(install(spec, Path(prefix)))
    except TimeoutError:
        print("The server did not answer in time.", flush=True)
        status = 1
    except Exception as error:
        print(error, flush=True)
        status = 1
    # Rattler's threads can crash an interpreter that is shutting down.
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
