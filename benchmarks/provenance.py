"""What the figures were measured on."""

import contextlib
import datetime
import os
import platform
import re
from importlib import metadata
from pathlib import Path


def describe_machine() -> dict:
    return {
        "date": datetime.date.today().isoformat(),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "load_at_start": os.getloadavg()[0],
    }


def installed_versions() -> dict[str, str]:
    return dict(sorted((each.name.lower(), each.version) for each in metadata.distributions()))


def _processor() -> str:
    with contextlib.suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor()
