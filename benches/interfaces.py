"""Times each feature through every interface that offers it, in a small project and a large one. Prints Markdown.

Intents come from CLINC150 (Larson et al., 2019), tools from the Berkeley Function Calling Leaderboard (Yan et al.,
2024), documents from the openings of SciFact's abstracts (Wadden et al., 2020), and the import from Qdrant's OpenAPI
file. Intents and tools are repeated under new names up to the large project's counts.
"""

import argparse
import http.client
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import CHAT_PATH, ROOT, SIGNALBOX, TOKEN, Rig, Server, free_port, make_cold_cache, wait_for
from workload import SMOL, rows

BRANDS = ["Apple", "Boeing", "Canon", "Dell", "Ford", "Google", "Honda", "Intel", "Nike", "Sony"]
ADVICE = {"when_to_use": "When asked.", "when_not_to_use": "Otherwise."}
KB = "/v1/knowledge/docs"
# The baseline of each interface is its row of this name.
BARE = "Nothing (the baseline)"
Timings = Iterator[tuple[str, str, float]]


@dataclass
class Size:
    intents: int
    tools: int
    routes: int
    glossary: int
    documents: int


SIZES = {"small": Size(5, 5, 4, 3, 5), "large": Size(1500, 5000, 1000, 100_000, 3000)}


def once_ms(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1e3


def median_ms(action: Callable[[], object]) -> float:
    """Of as many runs as start within 0.3 s."""
    times = [once_ms(action)]
    while sum(times) < 300:
        times.append(once_ms(action))
    return statistics.median(times)


def client(server: Server) -> Callable[..., bytes]:
    """Posts a body, or else gets, over one connection."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=300)
    headers = {"authorization": f"Bearer {TOKEN}", "x-user": "ann", "content-type": "application/json"}
    headers["accept"] = "application/json, text/event-stream"

    def send(path: str, body: object = None, expect: bytes = b"") -> bytes:
        connection.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None, headers)
        reply = connection.getresponse()
        content = reply.read()
        if reply.status >= 300 or expect not in content or reply.getheader("x-signalbox-degraded"):
            raise RuntimeError(f"{path}: {reply.status} {reply.getheaders()} {content[:500]!r}")
        return content

    return send


class Project:
    def __init__(self, rig: Rig, data: Path, folder: Path, size: Size) -> None:
        self.rig, self.data, self.folder, self.path = rig, data, folder, folder / "signalbox.yaml"
        port = free_port()
        self.model = rig.spawn(port, sys.executable, ROOT / "benches/agents_server.py", port)
        # No query repeats, so no cache of embeddings can help.
        claims = itertools.cycle(row["text"] for row in rows(data / "scifact/queries.jsonl"))
        self.queries = (f"{claim} {number}" for number, claim in enumerate(claims))
        self.write_documents(size.documents)
        self.write_tools(size.tools)
        self.write_config(size, self.write_intents(size.intents))

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def write_rows(self, name: str, values: Iterable[object]) -> None:
        self.write(name, "".join(json.dumps(value) + "\n" for value in values))

    def write_documents(self, count: int) -> None:
        documents = rows(self.data / "scifact/corpus.jsonl")[:count]
        for number, row in enumerate(documents):
            self.write(f"docs/{number}.md", f"# {row['title']}\n\n{row['text'][:300]}\n")
        self.write_rows("queries.jsonl", ({"_id": str(n), "text": documents[n % count]["title"]} for n in range(50)))
        judged = "".join(f"{n}\tdocs/{n % count}.md\t1\n" for n in range(50))
        self.write("qrels.tsv", f"query-id\tcorpus-id\tscore\n{judged}")

    def write_tools(self, count: int) -> None:
        known = rows(self.data / "bfcl/tools.jsonl")
        for number, row in zip(range(3, count), itertools.cycle(known)):
            summary = f"{row['description']} For {BRANDS[number // len(known)]}."
            tool = {"name": f"t{number}_{row['name']}"[:64], "summary": summary, "parameters": row["parameters"]}
            self.write_rows(f"tools/{number}.yaml", [{**tool, **ADVICE, "process": {"command": ["true"]}}])
        self.write(
            "tools/get_order.yaml",
            "name: get_order\nsummary: Look up an order\nwhen_to_use: For orders.\nwhen_not_to_use: For refunds.\n"
            "parameters: {type: object, properties: {order_id: {type: string}}}\nidempotent: true\n"
            f"http: {{method: GET, url: '{self.model.url}/tool/'}}\ntests: [{{arguments: {{}}, status: ok}}]\n",
        )
        self.write("tools/shop.db", "")
        adapters = {"sql": {"sqlite": "shop.db", "query": "SELECT 1 AS one"}, "process": {"command": ["echo", "1"]}}
        for name, adapter in adapters.items():
            self.write_rows(f"tools/{name}.yaml", [{"name": name, "summary": name, **ADVICE, name: adapter}])
        self.write_rows("wanted.jsonl", [{"text": f"Where is order {n}?", "tools": ["get_order"]} for n in range(50)])

    def write_intents(self, count: int) -> list[str]:
        known = rows(self.data / "clinc150/train_10shot.jsonl")
        examples = [
            {"text": f"{row['text']} at {brand}", "label": f"{row['label']}_{brand.lower()}"}
            for brand in BRANDS
            for row in known
        ][: 10 * count]
        self.write_rows("intents.jsonl", examples)
        self.write_rows("labelled.jsonl", examples[:50])
        return sorted({example["label"] for example in examples})

    def write_config(self, size: Size, intents: list[str]) -> None:
        self.write_rows("glossary.jsonl", ({"alias": f"t{n}x", "term": f"term {n}"} for n in range(size.glossary)))
        one_call = {"upstream": "calls", "loop": {"max_steps": 2}, "fallback": {"reply": "Done."}}
        cases: dict[str, dict[str, object]] = {
            "reply": {"reply": "Done."},
            "tool": {"tool": "get_order", "reply": "{{ data.status }}"},
            "plan": {"plan": [{"id": "order", "tool": "get_order"}], "reply": "{{ data.order.status }}"},
            "retrieval": {"upstream": "model", "knowledge": "docs"},
            "loop": {"tools": ["get_order"], **one_call},
            "selection": {"upstream": "model", "tools": "*"},
            "memory": {"upstream": "model", "memory": True},
            "agent": {"capability": "fast"},
        }
        unmet = [{"intent": intents[n], "requested_model": f"m{n}", "upstream": "model"} for n in range(size.routes)]
        met = [{"name": name, "requested_model": name, **route} for name, route in cases.items()]
        self.config: dict[str, Any] = {
            "upstreams": {
                name: {"url": f"{self.model.url}/{name}/v1", "tokenizer": SMOL, "context_window": 8192}
                for name in ["model", "calls"]
            },
            "identity": {"user": {"header": "x-user"}},
            "knowledge": {"docs": {"sources": ["docs"]}},
            "tools": {"sources": ["tools"], "audit": {"path": str(self.rig.folder / "audit.jsonl")}},
            "intents": {"examples": "intents.jsonl"},
            "rewrite": {"glossary": "glossary.jsonl"},
            "agents": {"members": {"model": {"capabilities": ["fast"]}}},
            "routes": [*unmet, *met, {"upstream": "model"}],
            "tests": [{"text": "Good morning!", "upstream": "model"}],
        }
        self.write_rows(self.path.name, [self.config])

    def time_all(self, is_cold: bool) -> Timings:
        first_start = once_ms(lambda: self.rig.sidecar(self.path).stop())
        if is_cold:
            yield "Sidecar's start, cold cache", "process", first_start
        yield "Sidecar's start, warm cache", "process", once_ms(self.start)
        yield "Envoy's start", "process", once_ms(self.start_envoy)
        yield from self.time_routes()
        yield from self.time_api()
        yield from self.time_changes()
        self.envoy.stop()
        self.sidecar.stop()
        yield from self.time_commands()

    def start(self) -> None:
        self.sidecar = self.rig.sidecar(self.path)

    def start_envoy(self) -> None:
        self.envoy = self.rig.envoy(self.path, self.sidecar, "single")

    def time_routes(self) -> Timings:
        def chat_ms(server: Server, model: str, expect: bytes = b"Done.") -> float:
            send = client(server)
            chats = ({"model": model, "messages": [{"role": "user", "content": query}]} for query in self.queries)
            return median_ms(lambda: send(CHAT_PATH, next(chats), expect))

        yield BARE, "Envoy", chat_ms(self.model, "straight to the model")
        yield "Classify and forward", "Envoy", chat_ms(self.envoy, "auto")
        yield "Fixed reply", "Envoy", chat_ms(self.envoy, "reply")
        yield "Tool call", "Envoy", chat_ms(self.envoy, "tool", b"shipped")
        yield "Plan", "Envoy", chat_ms(self.envoy, "plan", b"shipped")
        yield "Knowledge search", "Envoy", chat_ms(self.envoy, "retrieval")
        yield "Tool loop, two turns", "Envoy", chat_ms(self.envoy, "loop")
        yield "Tool selection", "Envoy", chat_ms(self.envoy, "selection")
        yield "Memory", "Envoy", chat_ms(self.envoy, "memory")
        yield "Agent routing", "Envoy", chat_ms(self.envoy, "agent")

    def time_api(self) -> Timings:
        send, ask = client(self.sidecar), self.queries.__next__
        version = json.loads(send(f"{KB}/search", {"query": ask()}))["version"]

        def mcp(method: str, expect: bytes, **params: object) -> bytes:
            return send("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, expect)

        requests: dict[str, Callable[[], object]] = {
            BARE: lambda: send("/healthz"),
            "Explain": lambda: send("/v1/explain", {"text": ask()}),
            "Knowledge search": lambda: send(f"{KB}/search", {"query": ask()}, b"doc_id"),
            "Knowledge versions": lambda: send(f"{KB}/versions"),
            "Knowledge build, no change": lambda: send(f"{KB}/build", [None]),
            "Feedback": lambda: send(f"{KB}/feedback", {"verdict": "helpful", "version": version}),
            "Feedback report": lambda: send(f"{KB}/report"),
            "Tool list": lambda: send("/v1/tools"),
            "Tool selection": lambda: send("/v1/tools/select", {"query": ask()}),
            "Tool call": lambda: send("/v1/tools/get_order/call", {"arguments": {}}, b"shipped"),
            "Tool call, SQLite": lambda: send("/v1/tools/sql/call", {"arguments": {}}, b'"ok"'),
            "Tool call, process": lambda: send("/v1/tools/process/call", {"arguments": {}}, b'"ok"'),
            "Plan": lambda: send("/v1/plans", {"steps": [{"id": "order", "tool": "get_order"}]}, b"shipped"),
            "Agent list": lambda: send("/v1/agents"),
            "Status": lambda: send("/v1/status"),
            "Decisions": lambda: send("/v1/decisions"),
            "Metrics": lambda: send("/metrics"),
        }
        yield from ((name, "HTTP", median_ms(request)) for name, request in requests.items())
        requests = {
            BARE: lambda: mcp("ping", b"result"),
            "Knowledge search": lambda: mcp("tools/call", b"result", name="search_docs", arguments={"query": ask()}),
            "Tool list": lambda: mcp("tools/list", b"get_order"),
            "Tool call": lambda: mcp("tools/call", b"shipped", name="get_order"),
        }
        yield from ((name, "MCP", median_ms(request)) for name, request in requests.items())

    def time_changes(self) -> Timings:
        """Each lasts until the change is served."""
        send, chat, word = client(self.sidecar), client(self.envoy), f"w{time.time_ns()}"
        written = {"documents": [{"id": "note", "text": f"A note, {word}."}]}
        yield "Document write", "HTTP", once_ms(lambda: send(f"{KB}/documents?wait=true", written))

        def served_ms(name: str, text: str, read: Callable[[], bytes]) -> float:
            self.write(name, text)
            return once_ms(lambda: wait_for(lambda: word.encode() in read()))

        found = {"query": word, "filter": {"doc_id": "docs/0.md"}}
        yield "Document write", "file", served_ms("docs/0.md", word, lambda: send(f"{KB}/search", found))
        tool = (self.folder / "tools/get_order.yaml").read_text().replace("Look up", word)
        selected = {"query": "Look up an order", "k": 5}
        yield "Tool edited", "file", served_ms("tools/get_order.yaml", tool, lambda: send("/v1/tools/select", selected))
        edited = {**self.config, "routes": [{"requested_model": "new", "reply": word}, *self.config["routes"]]}
        probe = {"model": "new", "messages": [{"role": "user", "content": "Hello"}]}
        yield "Route added", "file", served_ms(self.path.name, json.dumps(edited), lambda: chat(CHAT_PATH, probe))

    def time_commands(self) -> Timings:
        def command_ms(*words: object) -> float:
            command = [SIGNALBOX, *map(str, words)]

            def run() -> None:
                ended = subprocess.run(command, check=False, cwd=self.folder, env=self.rig.env, capture_output=True)
                if ended.returncode:
                    raise RuntimeError(f"{words}: {(ended.stdout + ended.stderr)[-2000:]!r}")

            return median_ms(run)

        scratch, query, openapi = self.rig.folder, next(self.queries), self.data / "openapi/qdrant.json"
        commands: dict[str, list[object]] = {
            BARE: ["--version"],
            "Check": ["check"],
            "Explain": ["explain", query],
            "Render for Envoy": ["render", "envoy"],
            "Render for Istio": ["render", "istio"],
            "Package": ["package", scratch / "image"],
            "Knowledge search": ["kb", "search", query],
            "Knowledge versions": ["kb", "list"],
            "Knowledge build, no change": ["kb", "build"],
            "Knowledge diff": ["kb", "diff"],
            "Knowledge rollback": ["kb", "rollback"],
            "Knowledge release": ["kb", "release"],
            "Feedback report": ["kb", "report"],
            "Tool list": ["tool", "list"],
            "Tool selection": ["tool", "select", query],
            "Tool call": ["tool", "call", "get_order"],
            "Tool test": ["tool", "test", "get_order"],
            "Tool advice": ["tool", "advise"],
            "Tool import": ["tool", "import", openapi, "--server", self.model.url, "--force", "-o", scratch / "tools"],
            "Evaluate 50 intents": ["eval", "intents", "labelled.jsonl"],
            "Evaluate 50 searches": ["eval", "retrieval", "--queries", "queries.jsonl", "--qrels", "qrels.tsv"],
            "Evaluate 50 selections": ["eval", "tools", "wanted.jsonl"],
        }
        yield from ((name, "CLI", command_ms(*words)) for name, words in commands.items())


def measure(data: Path, folder: Path, size: Size) -> dict[tuple[str, str], float]:
    """The project has a cache of its own, which at first holds only what would be downloaded."""
    is_cold = not folder.exists()
    if is_cold:
        make_cold_cache(folder / "cache")
    # An earlier run's feedback would slow the report.
    shutil.rmtree(folder / ".signalbox/knowledge/docs/feedback", ignore_errors=True)
    os.environ["SIGNALBOX_CACHE"] = str(folder / "cache")
    with Rig() as rig:
        timings = {}
        for feature, interface, ms in Project(rig, data, folder, size).time_all(is_cold):
            print(f"{folder.name}: {feature}, {interface}: {ms:.2f} ms", file=sys.stderr)
            timings[feature, interface] = ms
        return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with clinc150, bfcl, scifact and openapi")
    parser.add_argument("work", type=Path, help="keeps the projects. A new folder adds the cold start, of some minutes")
    options = parser.parse_args()
    small, large = (
        measure(options.data.resolve(), options.work.resolve() / name, size) for name, size in SIZES.items()
    )
    print("| Feature | Through | Small, ms | Large, ms | Large ÷ small | Small ÷ baseline | Large ÷ baseline |")
    print("|---" * 7 + "|")
    for row in (row for row in small if row in large):
        bare = BARE, row[1]
        ratios = [f"{timings[row] / timings[bare]:,.1f}" if bare in timings else "" for timings in [small, large]]
        cells = [*row, f"{small[row]:,.2f}", f"{large[row]:,.2f}", f"{large[row] / small[row]:,.1f}", *ratios]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
