"""Ports for servers that are started later, when several test processes run at once."""

import socket

# Linux hands out ports from 32768 up by itself, so a port below that is taken only by a program that names it.
CANDIDATES = iter(range(20000, 32768))
claims = []


def free_port():
    """A loopback port that nothing listens on, and that no other test process is given while this one lives."""
    for port in CANDIDATES:
        # The kernel keeps the name of an abstract socket unique, and frees it when the process ends.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0signalbox-tests-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        claims.append(claim)
        return port
    raise RuntimeError("no port is free")
