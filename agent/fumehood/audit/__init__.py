"""Keeps the audit log, which records who did what, when, with what outcome, and under which policy."""

from .trail import AuditTrail, log_path
from .writing import AuditError

__all__ = ["AuditError", "AuditTrail", "log_path"]
