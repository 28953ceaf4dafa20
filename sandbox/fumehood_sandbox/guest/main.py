"""The guest's entry point, which finishes the confinement and then runs the supervisor."""

import math
import os
import platform
import resource
import sys
from typing import Any

from .confinement import container, mounts, seccomp
from .confinement.commands import CommandGuard
from .frames import frame
from .layout import HOME, INPUTS, PACKAGES, WORK
from .linux import set_dumpable
from .supervisor.supervisor import Supervisor
from .worker import spilling

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "POLARS_MAX_THREADS",
    "PYTHON_CPU_COUNT",
    "SLURM_CPUS_ON_NODE",  # The only variable that DuckDB reads.
)


def main(settings: dict[str, Any]) -> None:
    """Confine this process as `settings` asks, and serve the host until its stream closes."""
    # The supervisor signals every process that it can see, so those must be the sandbox's alone.
    if os.getpid() != 1 or os.getuid() == 0:
        sys.exit("The guest must be the first process of its own namespace, and not root.")
    set_dumpable(False)
    has_seccomp = seccomp.install(unix_only=settings["in_pod"])
    _apply_limits(settings)
    _set_environment(settings)
    gaps = mounts.confine(settings, has_seccomp)
    container.refuse_additions()
    if settings["cgroup"]:
        gaps |= container.find_gaps(settings["cgroup"])
    commands = CommandGuard(settings["commands"])
    if settings["in_pod"]:
        from .confinement import pod

        pod.require_isolation(has_seccomp)
        gaps |= pod.find_gaps(settings["disk"], commands.found is not None and not commands.gap)
    hello = frame(
        "hello",
        python=sys.version.split()[0],
        platform=[os.uname().machine, *platform.libc_ver()],
        libraries=_installed_libraries(),
        seccomp=has_seccomp,
        commands=commands.found,
        commands_gap=commands.gap,
        gaps=gaps,
    )
    Supervisor(settings, commands).serve(hello)


def _apply_limits(settings: dict[str, Any]) -> None:
    for name, value in {"RLIMIT_CORE": 0, **settings["rlimits"]}.items():
        _, ceiling = resource.getrlimit(getattr(resource, name))
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(getattr(resource, name), (value, value))
    if settings["cores"]:
        os.sched_setaffinity(0, settings["cores"])


def _set_environment(settings: dict[str, Any]) -> None:
    threads = min(math.ceil(settings["cpus"]), len(os.sched_getaffinity(0)))
    os.environ.update(
        dict.fromkeys(_THREAD_VARIABLES, str(threads)),
        HOME=HOME,
        USER="sandbox",
        JE_ARROW_MALLOC_CONF="background_thread:false",  # An idle thread would slow every checkpoint.
        LANG="C.UTF-8",
        MPLBACKEND="agg",
        MPLCONFIGDIR=f"{HOME}/.matplotlib",
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONPATH=f"{INPUTS}/{PACKAGES}/startup",
        PYTHONUNBUFFERED="1",
        SLURM_MEM_PER_NODE=str(settings["memory"] // 10**6),  # DuckDB reads its memory limit here.
    )
    spilling.set_limits(settings["memory"], settings["scratch"])
    os.makedirs(os.environ["MPLCONFIGDIR"], exist_ok=True)
    os.chdir(WORK)


def _installed_libraries() -> dict[str, str]:
    """Return each library's version by name. Folder names are 100 times faster to read than metadata."""
    found = {}
    for folder in filter(os.path.isdir, reversed(sys.path)):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").partition("-")
                found[name.lower().replace("_", "-")] = version
    return found
