"""Work that takes over two seconds shows how far it has come, and quick work says nothing."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness import SMOL, Upstream, signalbox, write_files
from harness.stack import BINARY
from huggingface_hub import hf_hub_download

SLOW_SECONDS = 3
ERASE_LINE = "\x1b[2K"


@pytest.fixture
def slow_project(tmp_path):
    """A knowledge base of three chunks, whose embedding server is slow to embed them."""

    def embed(call):
        texts = call.received.json["input"]
        if any("Parcel" in text for text in texts):
            time.sleep(SLOW_SECONDS)
        call.reply({"data": [{"index": index, "embedding": [1, len(text)]} for index, text in enumerate(texts)]})

    with Upstream() as embedder:
        embedder.script = embed
        handbook = {"sources": ["docs/"], "embedder": {"url": embedder.url, "model": "slow"}}
        config = {"upstreams": {"main": {"url": "builtin"}}, "knowledge": {"handbook": handbook}}
        documents = {f"docs/{number}.md": f"Parcel {number} leaves today." for number in range(3)}
        write_files(tmp_path, {"signalbox.yaml": config, **documents})
        yield tmp_path


def on_terminal(*arguments, cwd):
    """All that a command writes to a terminal of 100 columns."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    environment = {**os.environ, "TERM": "xterm"}
    output = b""
    with subprocess.Popen([BINARY, *arguments], cwd=cwd, env=environment, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        # Reading fails once the command has closed its end.
        with suppress(OSError):
            while written := os.read(screen, 4096):
                output += written
    os.close(screen)
    assert process.returncode == 0, output
    return output.decode()


@pytest.mark.parametrize("command", [["kb", "build"], ["check"], ["explain", "hello"]], ids=" ".join)
def test_embedding_is_logged_under_any_command(slow_project, command):
    done = signalbox(*command, cwd=slow_project)
    assert done.returncode == 0, done.stderr
    assert "knowledge handbook: embedding chunks: 0 of 3" in done.stderr
    assert "embedding chunks" not in done.stdout and "\x1b" not in done.stderr


def test_a_terminal_gets_a_bar_which_is_gone_before_the_result(slow_project):
    output = on_terminal("kb", "build", cwd=slow_project)
    bars, _, result = output.rpartition(ERASE_LINE)
    assert re.search(r"\[[=> ]{20}\] 0/3 \ds knowledge handbook: embedding chunks", bars)
    assert "0 of 3" not in output
    assert "3 chunks" in result and "embedding chunks" not in result


def test_a_command_says_that_it_waits_for_another_build(slow_project):
    lock_file = slow_project / ".signalbox/knowledge/handbook/build.lock"
    lock_file.parent.mkdir(parents=True)
    with lock_file.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        build = subprocess.Popen([BINARY, "kb", "build"], cwd=slow_project, stderr=subprocess.PIPE, text=True)
        first_line = build.stderr.readline()
    build.communicate()
    assert "knowledge handbook: waiting for another build" in first_line and build.returncode == 0


def test_a_download_is_logged_in_bytes_and_a_cached_file_is_not_mentioned(tmp_path):
    tokenizer = Path(hf_hub_download(SMOL, "tokenizer.json")).read_bytes()

    def hub(call):
        if not call.received.path.endswith("/tokenizer.json"):
            return call.reply({}, 404)
        call.start(200, {"content-length": len(tokenizer)})
        call.wfile.write(tokenizer[: 1 << 20])
        time.sleep(SLOW_SECONDS)
        call.wfile.write(tokenizer[1 << 20 :])

    write_files(tmp_path, {"signalbox.yaml": {"upstreams": {"main": {"url": "builtin", "tokenizer": "acme/chat"}}}})
    with Upstream() as server:
        server.script = hub
        env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
        first = signalbox("check", cwd=tmp_path, env=env)
        second = signalbox("check", cwd=tmp_path, env=env)
    assert first.returncode == 0, first.stderr
    assert "downloading tokenizer.json of acme/chat: 1.00 MiB of 2.01 MiB" in first.stderr
    assert second.returncode == 0 and "downloading" not in second.stderr
