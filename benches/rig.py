"""nginx, Envoy, the sidecar and wrk on loopback. What is measured has one core, and all the rest shares another."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
SIGNALBOX = os.environ.get("SIGNALBOX", str(ROOT / "target/release/signalbox"))
DOWNLOADS = Path(os.environ.get("SIGNALBOX_CACHE", Path.home() / ".cache/signalbox"))
TOKEN = "token-of-the-benchmarks"
MEASURED_CORE, OTHER_CORE = (str(core) for core in sorted(os.sched_getaffinity(0))[:2])
CHAT_PATH = "/v1/chat/completions"
# wrk writes a new number over each of these in a body, which makes that message one that was never seen.
FRESH = "@@fresh@@"

REPLY = json.dumps(
    {
        "id": "c",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 200, "completion_tokens": 2, "total_tokens": 202},
    }
)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def make_cold_cache(folder: Path) -> None:
    """A cache that holds only what would be downloaded: the models and ONNX Runtime."""
    folder.mkdir(parents=True)
    for name in ["models", "lib"]:
        (folder / name).symlink_to(DOWNLOADS / name)


def post(url: str, body: bytes | None = None) -> bytes:
    request = urllib.request.Request(url, body, {"content-type": "application/json", "x-tenant": "limited"})
    with urllib.request.urlopen(request, timeout=120) as reply:
        return bytes(reply.read())


def wait_for(condition: Callable[[], object], seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except OSError:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"not ready after {seconds} s")


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def megabytes(self, field: str = "VmRSS") -> float:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines())
        return int(status[field].split()[0]) / 1024

    def pin(self, core: str) -> None:
        subprocess.run(["taskset", "-apc", core, str(self.process.pid)], check=True, capture_output=True)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Load:
    per_second: float
    median_us: float
    slowest_us: float
    failures: int


class Rig(ExitStack):
    """Owns a scratch folder and every process that it starts."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="signalbox-bench-")))
        self.log = self.folder / "processes.log"
        self.env = {**os.environ, "SIGNALBOX_TOKEN": TOKEN, "SIGNALBOX_LOG": "error"}

    def spawn(self, port: int, *command: object) -> Server:
        with self.log.open("ab") as log:
            process = subprocess.Popen([str(word) for word in command], env=self.env, stdout=log, stderr=log)
        server = Server(f"http://127.0.0.1:{port}", process)
        self.callback(server.stop)

        def is_listening() -> bool:
            if process.poll() is not None:
                raise RuntimeError(
                    f"{command[0]} ended with status {process.returncode}: {self.log.read_text()[-2000:]}"
                )
            socket.create_connection(("127.0.0.1", port)).close()
            return True

        wait_for(is_listening)
        return server

    def nginx(self, port: int | None = None) -> Server:
        """A model server that answers at once."""
        port = port or free_port()
        temporary = " ".join(f"{kind}_temp_path tmp;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        (self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid nginx.pid; events {{ worker_connections 8192; }} http {{ {temporary}"
            "access_log off; keepalive_requests 100000000; client_max_body_size 0; default_type application/json;"
            f"server {{ listen 127.0.0.1:{port}; location / {{ return 200 '{REPLY}'; }} }} }}"
        )
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        server = self.spawn(port, program, "-p", self.folder, "-e", "stderr", "-c", "nginx.conf")
        server.pin(OTHER_CORE)
        return server

    def config(self, name: str, config: Mapping[str, Any]) -> Path:
        path = self.folder / f"{name}.yaml"
        path.with_suffix(".new").write_text(json.dumps(config, ensure_ascii=False))
        return path.with_suffix(".new").replace(path)

    def sidecar(self, config: Path, port: int | None = None, core: str | None = None) -> Server:
        """Given a `core`, it starts there, and so sizes its pools as in a container with one CPU."""
        port = port or free_port()
        command = [SIGNALBOX, "serve", "-c", config, "--listen", f"127.0.0.1:{port}"]
        server = self.spawn(port, *(["taskset", "-c", core] if core else []), *command)
        server.pin(core or OTHER_CORE)
        return server

    def envoy(self, config: Path, sidecar: Server, mode: str, workers: int = 1) -> Server:
        """The output of `render envoy`, once it answers chats. The mode `bare` is the same without the filter."""
        port = free_port()
        options = ["--listen", f"127.0.0.1:{port}", "--sidecar", sidecar.url.removeprefix("http://")]
        command = [SIGNALBOX, "render", "envoy", "-c", str(config), "--mode", "pair" if mode == "pair" else "single"]
        bootstrap = yaml.safe_load(subprocess.run([*command, *options], check=True, capture_output=True).stdout)
        if mode == "bare":
            del bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"][
                "http_filters"
            ][0]
        path = self.folder / f"envoy-{port}.json"
        path.write_text(json.dumps(bootstrap))
        program = os.environ.get("SIGNALBOX_ENVOY") or shutil.which("envoy")
        server = self.spawn(port, program, "-c", path, "--concurrency", workers, "--disable-hot-restart", "-l", "error")
        wait_for(lambda: post(server.url + CHAT_PATH, b'{"messages": []}') is not None, 60)
        if workers == 1:
            server.pin(MEASURED_CORE)
        return server

    def wrk(self, url: str, bodies: Sequence[str], seconds: int, connections: int = 32) -> Load:
        """Posts `bodies` in turn. Any reply but a 2xx counts as a failure."""
        (self.folder / "bodies").write_text("\n".join(bodies))
        command = ["taskset", "-c", OTHER_CORE, "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "20s"]
        script = ["-s", str(ROOT / "benches/bodies.lua"), url, "--", str(self.folder / "bodies"), FRESH]
        printed = subprocess.run([*command, *script], check=True, capture_output=True, text=True, timeout=seconds + 60)
        return Load(**json.loads(printed.stdout.splitlines()[-1]))
