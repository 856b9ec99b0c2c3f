"""Measures the filter in real Envoy, each figure beside its baseline in the same run. Prints Markdown."""

import argparse
import functools
import http.client
import socket
import statistics
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig import CHAT_PATH, FRESH, MEASURED_CORE, ROOT, Load, Rig, Server, free_port, post
from workload import SMOL, Workload

KB, MB = 1 << 10, 1 << 20
EVERY_MESSAGE = sys.maxsize
Rows = Iterator[Sequence[str]]


class Bench:
    """Each public method is a section. It yields a header and then rows."""

    def __init__(self, rig: Rig, workload: Workload, seconds: int, rounds: int) -> None:
        self.rig, self.workload, self.seconds, self.rounds = rig, workload, seconds, rounds
        self.model = rig.nginx()
        self.config = rig.config("main", workload.config(self.model.url))
        self.sidecar = rig.sidecar(self.config)
        self.envoy = functools.cache(lambda mode: rig.envoy(self.config, self.sidecar, mode))

    def _compare(
        self, servers: Sequence[Server], bodies: Sequence[str], path: str = CHAT_PATH, connections: int = 32
    ) -> list[Load]:
        """Each server's median round. Rounds alternate between the servers, so that drift hits all alike."""
        rounds = [
            [self.rig.wrk(server.url + path, bodies, self.seconds, connections) for server in servers]
            for _ in range(self.rounds)
        ]
        if any(load.failures for loads in rounds for load in loads):
            raise RuntimeError(f"requests failed: {rounds}")
        return [
            sorted(loads, key=lambda load: load.per_second)[self.rounds // 2] for loads in zip(*rounds, strict=True)
        ]

    def _stack(
        self, name: str, model_url: str | None = None, tokenizer: str = SMOL, **changes: object
    ) -> tuple[Path, Server]:
        config = self.rig.config(name, self.workload.config(model_url or self.model.url, tokenizer, **changes))
        return config, self.rig.sidecar(config)

    def throughput(self) -> Rows:
        yield "Requests a second", "Bare Envoy", "`single`", "of bare", "`pair`", "of `single`", "of bare"
        chats = self.workload.chats
        for name, bodies, path in [
            ("1 KB, varied queries", chats(4000, KB), CHAT_PATH),
            ("1 KB, never seen, over the window", chats(4000, KB, EVERY_MESSAGE, "tiny"), CHAT_PATH),
            ("25 KB over the window, growing", chats(200, 25 * KB, 2), CHAT_PATH),
            ("25 KB over the window, never seen", chats(200, 25 * KB, EVERY_MESSAGE), CHAT_PATH),
            ("1 KB, not a chat", chats(100, KB), "/v1/embeddings"),
        ]:
            bare, single, pair = (
                load.per_second
                for load in self._compare([self.envoy(mode) for mode in ["bare", "single", "pair"]], bodies, path)
            )
            yield (
                name,
                f"{bare:,.0f}",
                f"{single:,.0f}",
                f"{single / bare:.2f}",
                f"{pair:,.0f}",
                f"{pair / single:.2f}",
                f"{pair / bare:.2f}",
            )

    def latency(self) -> Rows:
        yield "Median µs, one connection", "Baseline", "With it", "Added"
        limited = {"limited": {"upstreams": ["*"], "limits": {"requests_per_minute": 10**9}}}
        config, sidecar = self._stack("callout", identity={"tenant": {"header": "x-tenant"}}, tenants=limited)
        servers = [self.envoy("bare"), self.envoy("single"), self.rig.envoy(config, sidecar, "single")]
        bare, single, called = (
            load.median_us for load in self._compare(servers, self.workload.chats(4000, KB), connections=1)
        )
        seconds, count = (callouts(sidecar, part) for part in ["sum", "count"])
        apart = called - round(seconds / count * 1e6)
        yield "The filter, 1 KB", f"{bare}", f"{single}", f"{single - bare}"
        yield "A callout, with the sidecar's check of a limit", f"{single}", f"{called}", f"{called - single}"
        yield "The same, less the mean time in the sidecar's handler", f"{single}", f"{apart}", f"{apart - single}"

    def words(self) -> Rows:
        """`throughput` sends its texts again under new numbers, so the filter comes to know every word. Here it is sent
        each text once, and meets words for the first time."""
        yield "Envoy's CPU for a 25 KB chat, µs", "Bare Envoy", "`single`", "Bare's share of that"
        self.workload.used = 0
        earlier, later = (self.workload.chats(count, 25 * KB, EVERY_MESSAGE) for count in [192, 96])

        def costs(mode: str) -> list[float]:
            envoy = self.rig.envoy(self.config, self.sidecar, mode)
            links = [http.client.HTTPConnection(envoy.url.removeprefix("http://"), timeout=10) for _ in range(32)]

            def cost(chats: Sequence[str], mark: str) -> float:
                bodies, before = [chat.replace(FRESH, mark).encode() for chat in chats], envoy.cpu_seconds()
                for start in range(0, len(bodies), len(links)):
                    for link, body in zip(links, bodies[start:], strict=False):
                        link.request("POST", CHAT_PATH, body)
                    if not all(reply.read() and reply.status == 200 for reply in (it.getresponse() for it in links)):
                        raise RuntimeError("a request failed")
                return (envoy.cpu_seconds() - before) / len(bodies) * 1e6

            found = [cost(earlier, "a"), cost(later, "a"), cost(later, "b")]
            envoy.stop()
            return found

        bare, single = (
            [statistics.median(it) for it in zip(*(costs(mode) for _ in range(self.rounds)), strict=True)]
            for mode in ["bare", "single"]
        )
        names = ["A new worker's first 192 chats", "The next 96, of other documents", "Those again, as new messages"]
        for name, without, cost in zip(names, bare, single, strict=True):
            yield name, f"{without:.0f}", f"{cost:.0f}", f"{without / cost:.2f}"

    def events(self) -> Rows:
        """The client acknowledges each event, so that Envoy reads every one on its own."""
        yield "Envoy's CPU, µs", "Bare Envoy", "`single`", "Added"
        count, arrived = 5000, threading.Semaphore(0)
        event = (
            b'data: {"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":" word"}}]}\n\n'
        )
        listener = self.rig.enter_context(socket.create_server(("127.0.0.1", 0)))

        def serve() -> None:
            while True:
                with listener.accept()[0] as wire:
                    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    request = b""
                    while not request.endswith(b"}"):
                        request += wire.recv(MB)
                    wire.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
                    for _ in range(count if b'"stream"' in request else 0):
                        wire.sendall(event)
                        arrived.acquire(timeout=10)

        def cost(envoy: Server) -> float:
            connection, before = (
                http.client.HTTPConnection(envoy.url.removeprefix("http://"), timeout=10),
                envoy.cpu_seconds(),
            )
            connection.request("POST", CHAT_PATH, b'{"stream": true, "messages": []}')
            reply = connection.getresponse()
            while reply.read(len(event)):
                arrived.release()
            return (envoy.cpu_seconds() - before) / count * 1e6

        threading.Thread(target=serve, daemon=True).start()
        stack = self._stack("events", f"http://127.0.0.1:{listener.getsockname()[1]}")
        envoys = [self.rig.envoy(*stack, mode) for mode in ["bare", "single"]]
        bare, single = (
            statistics.median(costs)
            for costs in zip(*([cost(envoy) for envoy in envoys] for _ in range(5)), strict=True)
        )
        yield "Each streamed event", f"{bare:.1f}", f"{single:.1f}", f"{single - bare:.1f}"

    def sizes(self) -> Rows:
        """A window of 65,536 tokens. Memory is the rise of Envoy's peak, so sizes go up."""
        yield "One chat", "Envoy's CPU when new, ms", "As the next turn, ms", "New, µs a KB", "Peak rise, MB"
        single = self.envoy("single")
        median_cpu_ms(single, [self.workload.chat(25 * KB, model="wide") for _ in range(20)])
        start = single.megabytes()
        Path(f"/proc/{single.process.pid}/clear_refs").write_text("5")
        for size, messages in [
            (25 * KB, 10),
            (25 * KB, 50),
            (400 * KB, 800),
            (2 * MB, 4000),
            (4 * MB, 50_000),
            (15 * MB + MB // 2, 30_000),
        ]:
            chats = [self.workload.chat(size, 2, "wide", size // messages) for _ in range(5)]
            new = median_cpu_ms(single, chats)
            following = median_cpu_ms(single, [chat.replace(FRESH, "again") for chat in chats])
            label = f"{size / KB:,.0f} KB, {messages:,} messages"
            yield (
                label,
                f"{new:.2f}",
                f"{following:.2f}",
                f"{new * 1e3 / (size / KB):.1f}",
                f"{single.megabytes('VmHWM') - start:.0f}",
            )

    def footprint(self) -> Rows:
        yield "Envoy", "Start to first chat, s", "MB with 1 worker", "2 workers", "8 workers", "MB a worker"
        for name, stack, mode in [
            ("Bare", (self.config, self.sidecar), "bare"),
            ("49,152-token vocabulary", (self.config, self.sidecar), "single"),
            ("200,000-token vocabulary", self._stack("o200k", tokenizer="o200k_base"), "single"),
        ]:
            seconds, megabytes = {}, {}
            for workers in [1, 2, 8]:
                started = time.monotonic()
                envoy = self.rig.envoy(*stack, mode, workers)
                seconds[workers] = time.monotonic() - started
                self.rig.wrk(envoy.url + CHAT_PATH, self.workload.chats(50, 25 * KB), 1 + workers // 2, 64)
                megabytes[workers] = envoy.megabytes()
                envoy.stop()
            yield (
                name,
                f"{seconds[1]:.1f}",
                *(f"{size:.0f}" for size in megabytes.values()),
                f"{(megabytes[8] - megabytes[1]) / 7:.0f}",
            )

    def edits(self) -> Rows:
        """A new threshold changes the classifier's part with no fitting, which would starve the load generator."""
        yield "Slowest request, ms, 4 connections", "No edit", "With edits"
        original = self.workload.config(self.model.url)
        config, sidecar = self._stack("edited")
        envoy, bodies = self.rig.envoy(config, sidecar, "single"), self.workload.chats(1000, KB)
        changes: list[tuple[str, dict[str, object]]] = [
            ("Routes", {"routes": [{"upstream": "a"}]}),
            ("Classifier", {"intents": {**original["intents"], "thresholds": {"accept": 0.4}}}),
        ]
        for name, change in changes:
            calm = self.rig.wrk(envoy.url + CHAT_PATH, bodies, 5, 4)
            threading.Timer(1, self.rig.config, ["edited", {**original, **change}]).start()
            before = running_bundles(sidecar)
            edited = self.rig.wrk(envoy.url + CHAT_PATH, bodies, 5, 4)
            if edited.failures or running_bundles(sidecar) & before:
                raise RuntimeError("a request failed, or the edit did not reach the filter")
            yield name, f"{calm.slowest_us / 1e3:.1f}", f"{edited.slowest_us / 1e3:.1f}"

    def gateway(self) -> Rows:
        """Envoy and its sidecar share the one core that the gateway gets."""
        yield "Requests a second, default funnel", "FastAPI gateway", "Signalbox", "Ratio"
        port = free_port()
        peer = self.rig.spawn(
            port, sys.executable, ROOT / "benches/gateway.py", port, self.model.url, len(self.workload.intents)
        )
        peer.pin(MEASURED_CORE)
        funnel = self.workload.config(self.model.url, intents={"examples": str(self.workload.examples)})
        config = self.rig.config("funnel", funnel)
        envoy = self.rig.envoy(config, self.rig.sidecar(config, core=MEASURED_CORE), "single")
        for name, size, count in [("1 KB", KB, 5000), ("25 KB", 25 * KB, 1000)]:
            # Each query ends in a new number, so no cache of embeddings could help.
            theirs, ours = (
                load.per_second for load in self._compare([peer, envoy], self.workload.chats(count, size, 2))
            )
            yield name, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}"

    def scale(self) -> Rows:
        yield "Requests a second, 1 KB", "Usual config", "Larger", "Ratio"
        usual = self.workload.config(self.model.url)
        routes = [
            {
                "intent": self.workload.intents[n % len(self.workload.intents)],
                "requested_model": f"m{n}",
                "upstream": "a",
            }
            for n in range(1000)
        ]
        masked = {name: {**upstream, "mask": "all"} for name, upstream in usual["upstreams"].items()}
        changes: list[tuple[str, dict[str, object]]] = [
            ("1,000 routes", {"routes": routes + usual["routes"]}),
            (
                "A 100,000-entry glossary",
                {"rewrite": {"glossary": {f"term{n}x": f"meaning {n}" for n in range(100_000)}}},
            ),
            (
                "Masks and 20 deny patterns",
                {"upstreams": masked, "guards": {"deny": [rf"(?i)project\s+code{n}" for n in range(20)]}},
            ),
        ]
        for number, (name, change) in enumerate(changes):
            config = self.rig.config(f"scale{number}", {**usual, **change})
            envoy = self.rig.envoy(config, self.rig.sidecar(config), "single")
            small, large = (
                load.per_second for load in self._compare([self.envoy("single"), envoy], self.workload.chats(4000, KB))
            )
            yield name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}"


def median_cpu_ms(envoy: Server, bodies: Sequence[str]) -> float:
    def cost(body: str) -> float:
        before = envoy.cpu_seconds()
        post(envoy.url + CHAT_PATH, body.encode())
        return envoy.cpu_seconds() - before

    return statistics.median(map(cost, bodies)) * 1e3


def samples(sidecar: Server, start: str) -> list[str]:
    return [line for line in post(sidecar.url + "/metrics").decode().splitlines() if line.startswith(start)]


def callouts(sidecar: Server, part: str) -> float:
    """The `sum` of seconds or the `count` of the callouts that the sidecar has answered."""
    series = f'signalbox_api_duration_seconds_{part}{{path="/v1/filter/decide"'
    return sum(float(line.split()[-1]) for line in samples(sidecar, series))


def running_bundles(sidecar: Server) -> set[str]:
    return {line.split('bundle="')[1].split('"')[0] for line in samples(sidecar, "signalbox_proxy_workers{")}


def main() -> None:
    sections = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    parser.add_argument("--data", type=Path, help="a folder with clinc150/{train,test}.jsonl and scifact/corpus.jsonl")
    parser.add_argument("--seconds", type=int, default=2, help="the length of one round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    workload = Workload(options.data)
    print(f"Data: {workload.origin}.")
    for section in options.sections or sections:
        with Rig() as rig:
            table = getattr(Bench(rig, workload, options.seconds, options.rounds), section)()
            header = next(table)
            print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
            for row in table:
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
