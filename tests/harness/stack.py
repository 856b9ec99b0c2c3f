"""The sidecar and Envoy as processes."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import yaml

from .client import request
from .ports import free_port

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("SIGNALBOX", str(ROOT / "target/release/signalbox"))
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("SIGNALBOX_CACHE") or USER_CACHE / "signalbox")
MODES = ["single", "pair"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKEN = "token-of-the-tests"
START_SECONDS = 240


def wait_for(condition, seconds=20):
    """Returns the first true value of `condition`. A refused or unanswered request counts as false.

    Envoy accepts connections while it compiles the module, and answers them only afterwards.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except (ConnectionError, TimeoutError):
            pass
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)


def write_files(folder, files):
    """Writes text as it is, and anything else as YAML."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            content if isinstance(content, str) else yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
        )


def copy_helpdesk(folder):
    shutil.copytree(ROOT / "examples/helpdesk", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".signalbox"))


def signalbox(*arguments, env=None, **options):
    """Runs one command to its end."""
    environment = {**os.environ, "SIGNALBOX_TOKEN": TOKEN, **(env or {})}
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(
        command, check=False, env=environment, capture_output=True, text=True, timeout=START_SECONDS, **options
    )


class Stack:
    """A project folder, and the processes that serve it. Leaving it fails the test if the filter trapped."""

    def __init__(self, folder, config, files=None, env=None):
        self.folder, self.config = Path(folder), Path(folder, "signalbox.yaml")
        self.env = {**os.environ, "SIGNALBOX_TOKEN": TOKEN, **(env or {})}
        self.port, self.sidecar_port, self.admin_port = free_port(), free_port(), free_port()
        self.url, self.sidecar_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.sidecar_port}"
        self.processes = []
        write_files(folder, {**(files or {}), **({} if config is None else {"signalbox.yaml": config})})

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        print(self.log[-4000:])
        assert not re.search("panicked at|Uncaught RuntimeError", self.log)

    @property
    def log(self):
        return (self.folder / "stack.log").read_text(errors="replace")

    def spawn(self, *command):
        with open(self.folder / "stack.log", "ab") as log:
            self.processes.append(subprocess.Popen(list(map(str, command)), env=self.env, stdout=log, stderr=log))
        return self.processes[-1]

    def spawn_until_ready(self, *arguments):
        before = self.log.count("ready: ") if self.processes else 0
        process = self.spawn(BINARY, *arguments, "-c", self.config)
        wait_for(lambda: self.log.count("ready: ") > before or process.poll() is not None, START_SECONDS)
        assert process.poll() is None, self.log
        return process

    def post(self, body, headers=(), path="/v1/chat/completions"):
        """A request through Envoy."""
        return request(self.url + path, body, headers)

    def api(self, path, body=None, headers=None, method=None):
        """A request to the sidecar."""
        return request(self.sidecar_url + path, body, {"authorization": f"Bearer {TOKEN}", **(headers or {})}, method)

    def samples(self, name):
        """Each series of the sidecar's metric `name`, as its labels and its value."""
        lines = re.findall(rf"^{name}(?:{{(.*)}})? (\S+)$", self.api("/metrics").body.decode(), re.MULTILINE)
        return [(dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for labels, value in lines]

    def metric(self, name, **labels):
        return sum(value for own, value in self.samples(name) if labels.items() <= own.items())

    def bundle(self):
        return self.samples("signalbox_bundle_info")[0][0]["bundle"]

    def wait_for_filter(self):
        """Until every VM runs the sidecar's bundle: one for each worker, and the main thread's."""
        wait_for(lambda: self.metric("signalbox_proxy_workers", bundle=self.bundle()) > self.workers, START_SECONDS)

    def reconfigure(self, config, files=None):
        """Edits the project so that its bundle changes, and waits until the filter runs the new one."""
        before = self.bundle()
        write_files(self.folder, {**(files or {}), "signalbox.yaml": config})
        wait_for(lambda: self.bundle() != before, START_SECONDS)
        self.wait_for_filter()


class Alone(Stack):
    """`signalbox serve`, with no Envoy."""

    def start(self):
        self.spawn_until_ready("serve", "--listen", f"127.0.0.1:{self.sidecar_port}")


class Up(Stack):
    """`signalbox up`."""

    def __init__(self, folder, config, files=None, env=None, mode="single", workers=1):
        super().__init__(folder, config, files, env)
        self.mode, self.workers = mode, workers

    def start(self):
        ports = ["--port", self.port, "--sidecar-port", self.sidecar_port, "--admin-port", self.admin_port]
        self.process = self.spawn_until_ready("up", "--mode", self.mode, "--workers", self.workers, *ports)


class Split(Stack):
    """`signalbox serve`, and an Envoy that runs the output of `render envoy` once `edit` has changed its listener."""

    workers = 1

    def __init__(self, folder, config, files=None, env=None, mode="single", edit=None):
        super().__init__(folder, config, files, env)
        self.mode, self.edit = mode, edit

    def start(self):
        self.start_sidecar()
        self.start_envoy()
        self.wait_for_filter()

    def start_sidecar(self):
        self.sidecar = self.spawn_until_ready("serve", "--listen", f"127.0.0.1:{self.sidecar_port}")

    def kill_sidecar(self):
        self.sidecar.kill()
        self.sidecar.wait()

    def start_envoy(self, *options):
        addresses = ["--listen", f"127.0.0.1:{self.port}", "--sidecar", f"127.0.0.1:{self.sidecar_port}"]
        options = ["--mode", self.mode, "--admin-port", self.admin_port, *addresses, *options]
        rendered = signalbox("render", "envoy", "-c", self.config, *options, env=self.env)
        assert rendered.returncode == 0, rendered.stderr
        bootstrap = yaml.safe_load(rendered.stdout)
        if self.edit:
            listener = bootstrap["static_resources"]["listeners"][0]
            self.edit(listener, listener["filter_chains"][0]["filters"][0]["typed_config"])
        program = os.environ.get("SIGNALBOX_ENVOY") or shutil.which("envoy")
        assert program, "no Envoy: run the tests with `make test`"
        flags = ["--concurrency", self.workers, "--disable-hot-restart", "--log-level", "warn"]
        self.envoy = self.spawn(program, "--config-yaml", json.dumps(bootstrap), *flags)
        wait_for(
            lambda: self.envoy.poll() is not None or request(f"http://127.0.0.1:{self.admin_port}/ready").status == 200,
            START_SECONDS,
        )
        assert self.envoy.poll() is None, self.log
