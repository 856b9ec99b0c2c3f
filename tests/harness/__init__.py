"""Runs the real binary and a real Envoy. Only model servers and tools' back ends are scripted."""

from .client import Response, chat, h2_request, request, user
from .ports import free_port
from .stack import (
    CACHE,
    MODES,
    ROOT,
    SMOL,
    TOKEN,
    Alone,
    Split,
    Up,
    copy_helpdesk,
    signalbox,
    wait_for,
    write_files,
)
from .upstream import Upstream

__all__ = [
    "CACHE",
    "MODES",
    "ROOT",
    "SMOL",
    "TOKEN",
    "Alone",
    "Response",
    "Split",
    "Up",
    "Upstream",
    "chat",
    "copy_helpdesk",
    "free_port",
    "h2_request",
    "request",
    "signalbox",
    "user",
    "wait_for",
    "write_files",
]
