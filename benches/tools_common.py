"""Runs the `signalbox` binary for the tool benchmarks."""

import http.client
import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any, Self

BINARY = os.environ.get("SIGNALBOX", str(Path(__file__).resolve().parents[1] / "target/release/signalbox"))
CONFIG = {"upstreams": {"model": {"url": "builtin"}}, "tools": {"sources": ["tools"], "audit": {"path": "audit.jsonl"}}}


def signalbox(*arguments: str) -> Any:
    """One command's report."""
    return json.loads(subprocess.run([BINARY, *arguments, "--json"], stdout=subprocess.PIPE, check=False).stdout)


class Sidecar:
    """A sidecar that serves the descriptors in `folder`/tools, and one connection to it."""

    def __init__(self, folder: Path) -> None:
        config, self.token = folder / "signalbox.yaml", secrets.token_hex()
        config.write_text(json.dumps(CONFIG))
        command = [BINARY, "serve", "-c", str(config), "--listen", "127.0.0.1:0"]
        environment = {**os.environ, "SIGNALBOX_TOKEN": self.token, "SIGNALBOX_LOG": "error"}
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.connection = http.client.HTTPConnection(
            self.process.stdout.readline().strip().partition("://")[2], timeout=60
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def post(self, path: str, body: Any) -> Any:
        headers = {
            "authorization": f"Bearer {self.token}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        }
        self.connection.request("POST", path, json.dumps(body).encode(), headers)
        return json.loads(self.connection.getresponse().read())
