"""A former import path, kept until its last importers have moved."""

from .saving import DownloadFolder as OutputFolder

__all__ = ["OutputFolder"]
