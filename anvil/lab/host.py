"""Facts about this machine. They name neither it nor its user."""

import os
import platform

import psutil

from anvil.formats.journal import Host


def facts() -> Host:
    return Host(
        system=platform.system(),
        machine=platform.machine(),
        cpus=os.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
    )
