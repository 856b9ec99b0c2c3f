"""Holding up: mixed traffic while the config and knowledge are swapped and the sidecar, Redis and upstream are killed.

Exits with an error on any VM trap, hung request, corrupted body, wrong tenant or growth of memory. It then
overloads the sidecar, and fills its disk.
"""

import argparse
import asyncio
import gzip
import itertools
import json
import random
import shutil
import sys
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rig import CHAT_PATH, SIGNALBOX, TOKEN, Rig, Server, free_port
from workload import SMOL

CONNECTIONS, HUNG_SECONDS = 32, 30
TENANTS = ["acme", "globex", "limited"]
EMAIL = "kim@example.org"
# What a valid request may get while something is down.
OUTAGE_STATUSES = {502, 503}
MAX_MEMORY_GROWTH = 1.15


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    length = head.partition(b"\r\ncontent-length: ")[2].partition(b"\r\n")[0]
    return head, await reader.readexactly(int(length or 0))


async def echo(port: int) -> None:
    """The upstream. It answers with the body that it was sent, so that the client can check it."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head, body = await read_message(reader)
                body = gzip.decompress(body) if b"content-encoding: gzip" in head else body
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)).serve_forever()


@dataclass
class Case:
    tenant: str
    body: bytes
    path: str = CHAT_PATH
    headers: str = ""
    # Absent for a malformed request, which must be refused.
    is_intact: Callable[[bytes], bool] | None = None

    def wire(self) -> bytes:
        head = f"POST {self.path} HTTP/1.1\r\nhost: drill\r\nx-tenant: {self.tenant}\r\n{self.headers}"
        return f"{head}content-length: {len(self.body)}\r\n\r\n".encode() + self.body


def make_case(rng: random.Random, number: int) -> Case:
    tenant, kind = rng.choices(TENANTS, [9, 9, 2])[0], rng.random()
    is_grounded, turns = kind > 0.995, 40 if kind > 0.95 else rng.randrange(2)
    question = f"What is the door code? {number}" if is_grounded else f"Will it rain in 北京 on day {number}?"
    history = [
        {"role": role, "content": f"Turn {n} of {number}, and some more words."}
        for n in range(turns)
        for role in ["user", "assistant"]
    ]
    messages = [*history, {"role": "user", "content": question}]
    tail = b',"user":"%s","tail":[1.0,%d]}' % (EMAIL.encode(), number)
    body = (
        json.dumps({"model": "grounded" if is_grounded else "m", "messages": messages}, ensure_ascii=False).encode()[
            :-1
        ]
        + tail
    )
    if kind < 0.1:
        position = rng.randrange(1, len(body))
        broken = [
            body[:position],
            body[:position] + b"\xff" + body[position:],
            b"[" * 999,
            b'{"messages":[],' + body[1:],
            rng.randbytes(60),
        ]
        return Case(
            tenant,
            rng.choice(broken),
            headers=rng.choice(["", "", "content-encoding: gzip\r\n", "content-encoding: zstd\r\n"]),
        )
    if kind < 0.2:
        return Case(tenant, body, "/v1/embeddings", is_intact=lambda echoed: echoed == body)

    def is_intact(echoed: bytes) -> bool:
        *earlier, newest = [message for message in json.loads(echoed)["messages"] if message["role"] != "system"]
        return (
            echoed.endswith(b',"tail":[1.0,%d]}' % number)
            and EMAIL.encode() not in echoed
            and earlier == history[len(history) - len(earlier) :]
            and newest["content"].endswith(question)
            and [name for name in TENANTS if f"of {name} is" in newest["content"]] == ([tenant] if is_grounded else [])
        )

    if kind < 0.25:
        return Case(tenant, gzip.compress(body, 1), headers="content-encoding: gzip\r\n", is_intact=is_intact)
    return Case(tenant, body, is_intact=is_intact)


class Drill:
    def __init__(self, rig: Rig, mode: str) -> None:
        self.rig, self.ports = rig, {name: free_port() for name in ["upstream", "redis", "sidecar"]}
        self.outcomes: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.edit(0)
        self.servers = {name: self.start(name) for name in self.ports}
        self.envoy = rig.envoy(rig.folder / "drill.yaml", self.servers["sidecar"], mode)

    def edit(self, version: int) -> None:
        for tenant in TENANTS:
            (self.rig.folder / tenant).mkdir(exist_ok=True)
            draft = self.rig.folder / "draft"
            draft.write_text(f"# Door code\n\nThe door code of {tenant} is {version}.\n")
            draft.replace(self.rig.folder / tenant / "door.md")
        grants = {"upstreams": ["*"], "knowledge": ["*"]}
        examples = {"weather": ["will it rain", "is it sunny", f"forecast {version % 3}"], "door": ["door code"]}
        upstream = {
            "url": f"http://127.0.0.1:{self.ports['upstream']}",
            "tokenizer": SMOL,
            "context_window": 600,
            "mask": "email",
        }
        config: dict[str, Any] = {
            "upstreams": {"main": upstream},
            "identity": {"tenant": {"header": "x-tenant"}},
            "tenants": {
                "acme": grants,
                "globex": grants,
                "limited": {**grants, "limits": {"requests_per_minute": 10**9}},
            },
            "state": {"redis": f"redis://127.0.0.1:{self.ports['redis']}"},
            "knowledge": {"doors": {"sources": [{"path": tenant, "tenant": tenant} for tenant in TENANTS]}},
            "intents": {"encoder": "none", "examples": examples},
            "routes": [
                {"requested_model": "grounded", "upstream": "main", "knowledge": "doors"},
                {"upstream": "main", "prompt": f"Version {version}."},
            ],
        }
        self.rig.config("drill", config)

    def start(self, name: str) -> Server:
        port = self.ports[name]
        if name == "sidecar":
            return self.rig.sidecar(self.rig.folder / "drill.yaml", port)
        redis = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", self.rig.folder]
        return self.rig.spawn(port, *(redis if name == "redis" else [sys.executable, __file__, "--echo", port]))

    def disturb(self, done: threading.Event) -> None:
        for version, name in enumerate(itertools.cycle(self.ports), 1):
            self.edit(version)
            self.outcomes["edits"] += 1
            if done.wait(4):
                return
            self.servers[name].stop()
            time.sleep(0.5)
            self.servers[name] = self.start(name)
            self.outcomes[f"kills of the {name}"] += 1

    def judge(self, case: Case, status: int, body: bytes) -> None:
        self.outcomes[f"{'valid' if case.is_intact else 'malformed'}, status {status}"] += 1
        if case.is_intact is None:
            self.faults["malformed requests that were not refused"] += status != 400
        elif status == 200:
            self.faults["corrupted bodies or wrong tenants"] += not case.is_intact(body)
        else:
            self.faults["unexpected statuses"] += status not in OUTAGE_STATUSES

    async def send(self, cases: Iterator[Case]) -> None:
        """Sends cases on one connection after another until there are none left."""
        writer = None
        for case in cases:
            if writer is None:
                reader, writer = await asyncio.open_connection(*self.envoy.url.removeprefix("http://").split(":"))
            try:
                async with asyncio.timeout(HUNG_SECONDS):
                    writer.write(case.wire())
                    head, body = await read_message(reader)
                self.judge(case, int(head[9:12]), body)
                if b"connection: close" not in head:
                    continue
            except TimeoutError:
                self.faults["hung requests"] += 1
            except (asyncio.IncompleteReadError, ConnectionError):
                self.outcomes["replies cut off"] += 1
            writer.close()
            writer = None

    async def mixed(self, requests: int) -> None:
        rng, megabytes = random.Random(1), []
        for fifth in range(5):
            cases = (make_case(rng, fifth * requests + number) for number in range(requests // 5))
            await asyncio.gather(*(self.send(cases) for _ in range(CONNECTIONS)))
            megabytes.append(self.envoy.megabytes())
            print(f"{fifth + 1}/5: Envoy has {megabytes[-1]:.0f} MB", flush=True)
        self.faults["growth of memory"] += megabytes[-1] > megabytes[0] * MAX_MEMORY_GROWTH

    async def overload(self) -> None:
        """Far more searches at once than the sidecar queues. The excess must be refused, and sooner than a timeout."""
        self.outcomes.clear()
        question = "What is the door code? " + "And please tell me a good deal more about it. " * 20
        bodies = (
            json.dumps({"model": "grounded", "messages": [{"role": "user", "content": f"{n} {question}"}]})
            for n in range(3000)
        )
        cases = (Case("acme", body.encode(), is_intact=lambda echoed: True) for body in bodies)
        started = time.monotonic()
        await asyncio.gather(*(self.send(cases) for _ in range(900)))
        print(
            f"Overload, 3,000 searches on 900 connections in {time.monotonic() - started:.1f} s: {dict(self.outcomes)}"
        )
        self.faults["overloads that were not shed"] += not self.outcomes["valid, status 503"]


def full_disk(rig: Rig) -> int:
    """Writes documents to a small tmpfs until it is full. Returns how many acknowledged ones a restart then lacks."""
    disk, port, written = rig.folder / "disk", free_port(), list[str]()
    disk.mkdir()
    (rig.folder / "seed.md").write_text("A first document.")
    config = rig.config(
        "disk", {"upstreams": {"main": {"url": "builtin"}}, "knowledge": {"notes": {"sources": ["seed.md"]}}}
    )

    def call(sidecar: Server, path: str, body: object) -> Any:
        url, headers = f"{sidecar.url}/v1/knowledge/notes/{path}", {"authorization": f"Bearer {TOKEN}"}
        return json.load(
            urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=60)
        )

    def missing(sidecar: Server) -> int:
        return sum(
            name not in [hit["doc_id"] for hit in call(sidecar, "search", {"query": name})["hits"]] for name in written
        )

    serve = ["env", f"SIGNALBOX_STATE_DIR={disk}", SIGNALBOX, "serve", "-c", config, "--listen", f"127.0.0.1:{port}"]
    sidecar = rig.spawn(
        port, "unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=400k none "$0" && exec "$@"', disk, *serve
    )
    try:
        for name in (f"note{number}x" for number in range(1000)):
            call(sidecar, "documents?wait=true", {"documents": [{"id": name, "text": f"This is {name}. " * 30}]})
            written.append(name)
        raise RuntimeError("the disk never filled")
    except urllib.error.HTTPError as error:
        print(f"Full disk after {len(written)} writes: {error.code} {error.read().decode()}")
    lost = missing(sidecar)
    shutil.copytree(f"/proc/{sidecar.process.pid}/root{disk}", disk, dirs_exist_ok=True)
    sidecar.stop()
    return lost + missing(rig.spawn(port, *serve))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--mode", choices=["single", "pair"], default="pair")
    parser.add_argument("--minutes", type=float, default=20, help="fail if it takes longer")
    parser.add_argument("--echo", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.echo:
        return asyncio.run(echo(options.echo))
    with Rig() as rig:
        drill, done = Drill(rig, options.mode), threading.Event()
        disturber = threading.Thread(target=drill.disturb, args=[done])
        disturber.start()
        try:
            asyncio.run(asyncio.wait_for(drill.mixed(options.requests), options.minutes * 60))
        finally:
            done.set()
            disturber.join()
        print(json.dumps(drill.outcomes, indent=2, sort_keys=True))
        valid = sum(count for outcome, count in drill.outcomes.items() if outcome.startswith("valid"))
        drill.faults["runs in which most requests failed"] += drill.outcomes["valid, status 200"] < valid / 2
        asyncio.run(drill.overload())
        drill.faults["documents lost to a full disk"] += full_disk(rig)
        drill.faults["VM traps"] += rig.log.read_text(errors="replace").count("Uncaught RuntimeError")
        print(json.dumps(drill.faults, indent=2, sort_keys=True))
        sys.exit(1 if +drill.faults else 0)


if __name__ == "__main__":
    main()
