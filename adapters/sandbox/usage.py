"""What all the processes of a jail use together.

The system's own limits hold for each process alone, and the one on processes does not bind root.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SHARE_KB = re.compile(rb"^Pss:\s+(\d+)", re.MULTILINE)


class Usage(NamedTuple):
    threads: int = 0
    cpu_s: float = 0
    memory_bytes: int = 0


def usage_of(first_process: int) -> Usage:
    """Read from the jail's own /proc, which lists its processes and no others."""
    proc, threads, ticks, memory_kb = Path(f"/proc/{first_process}/root/proc"), 0, 0, 0
    try:
        if proc.stat().st_dev == Path("/proc").stat().st_dev:
            return Usage()  # It is still being set up, and that is our own /proc.
        processes = [path for path in proc.iterdir() if path.name.isdecimal()]
    except OSError:
        return Usage()
    for process in processes:
        with suppress(OSError, IndexError):
            # After the name come the fields from the third on: see proc_pid_stat(5).
            fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
            threads += int(fields[17])
            ticks += sum(map(int, fields[11:15]))
            memory_kb += sum(map(int, _SHARE_KB.findall((process / "smaps_rollup").read_bytes())))
    return Usage(threads, ticks / os.sysconf("SC_CLK_TCK"), memory_kb * 1024)
