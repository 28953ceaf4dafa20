"""The Docker backend, which runs each sandbox as a container on Docker's engine or on Podman."""

from .backend import LABEL, SCRATCH_LABEL, Docker
from .container import Container

__all__ = ["LABEL", "SCRATCH_LABEL", "Container", "Docker"]
