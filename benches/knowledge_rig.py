"""What the knowledge benchmarks share: a project folder, a running sidecar, and load from wrk."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

RELEASE = Path(__file__).resolve().parents[1] / "target/release"
BINARY = os.environ.get("SIGNALBOX", str(RELEASE / "signalbox"))
TOKEN = "token-of-the-benchmarks"
DIMENSIONS = 384
FIXED_POINT = 32767
ROTATE_BODIES = f"""
local requests, at = {{}}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {{Authorization = "Bearer {TOKEN}"}}, body)
  end
end
function request() at = at % #requests + 1; return requests[at] end
"""

Json = dict[str, Any]
Vectors = NDArray[np.float32]


def rows(path: Path) -> list[Json]:
    with path.open() as lines:
        return [json.loads(line) for line in lines]


def show(name: str, value: float, unit: str = "") -> None:
    print(f"{name:58} {value:10,.{0 if value >= 100 else 3}f} {unit}", flush=True)


class Project:
    """One knowledge base, `base`, in a folder that keeps its versions from run to run."""

    def __init__(self, folder: Path, **knowledge: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.config = folder, folder / "signalbox.yaml"
        config = {"upstreams": {"model": {"url": "http://127.0.0.1:9"}}, "knowledge": {"base": knowledge}}
        self.config.write_text(json.dumps(config, default=str))

    def run(self, *arguments: object) -> Json:
        command = [BINARY, *map(str, arguments), "-c", str(self.config), "--json"]
        return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))

    def version_folder(self) -> Path:
        current = self.run("kb", "list")["base"]["current"]
        return next(self.folder.glob(f".signalbox/knowledge/base/versions/{current}-*"))

    def time_vector_index(self, queries: Vectors, k: int) -> float:
        """Microseconds for one search of the vector index alone."""
        path = self.folder / "queries.i16"
        np.rint(queries * FIXED_POINT).astype(np.int16).tofile(path)
        command = [RELEASE / "examples/nearest", self.version_folder(), path, DIMENSIONS, k]
        return float(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)

    @contextmanager
    def serve(self, cores: str) -> Iterator["Sidecar"]:
        command = ["taskset", "-c", cores, BINARY, "serve", "-c", str(self.config), "--listen", "127.0.0.1:0"]
        environment = {**os.environ, "SIGNALBOX_TOKEN": TOKEN, "SIGNALBOX_LOG": "error"}
        start = time.monotonic()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                ready = next(iter(process.stdout or []), "") or sys.exit("the sidecar did not start")
                yield Sidecar(self.folder, f"{ready.split()[1]}/v1/knowledge/base/search", process.pid, start)
            finally:
                process.kill()


@dataclass
class Load:
    """What wrk saw."""

    per_second: float
    p99_ms: float
    requests: int
    failures: int


@dataclass
class Sidecar:
    folder: Path
    url: str
    pid: int
    started: float

    def search(self, **body: object) -> Json:
        request = urllib.request.Request(self.url, json.dumps(body).encode(), {"authorization": f"Bearer {TOKEN}"})
        with urllib.request.urlopen(request, timeout=30) as reply:
            return dict(json.load(reply))

    def load(self, bodies: Sequence[Json], seconds: int, connections: int, cores: str) -> Load:
        (self.folder / "bodies").write_text("".join(json.dumps(body) + "\n" for body in bodies))
        (self.folder / "rotate.lua").write_text(ROTATE_BODIES)
        command = ["taskset", "-c", cores, "wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--latency"]
        command += ["-s", str(self.folder / "rotate.lua"), self.url, "--", str(self.folder / "bodies")]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        p99, unit = re.findall(r"99%\s+([\d.]+)(\w+)", report)[0]
        return Load(
            float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0]),
            float(p99) * {"us": 0.001, "ms": 1, "s": 1000}[unit],
            int(re.findall(r"(\d+) requests in", report)[0]),
            sum(map(int, re.findall(r"(?:responses:|connect|read|write|timeout) (\d+)", report))),
        )

    def throughput(self, bodies: Sequence[Json], seconds: int, connections: int, cores: str) -> Load:
        """As `load`, where any failure spoils the measurement."""
        load = self.load(bodies, seconds, connections, cores)
        return load if load.failures == 0 else sys.exit(f"{load.failures} requests failed")

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) / 1024
