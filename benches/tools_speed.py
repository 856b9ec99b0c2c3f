"""Times tools through HTTP, MCP and the command line, in a small registry and a large one.

Usage: tools_speed.py FOLDER [COUNT…]    The folder's tools.jsonl is repeated, renamed, up to each count.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools_common import Sidecar, signalbox

ROUNDS = 300


def median_ms(action: Callable[[int], object], rounds: int = ROUNDS) -> float:
    times = []
    for number in range(rounds):
        started = time.perf_counter()
        action(number)
        times.append(time.perf_counter() - started)
    return round(1000 * statistics.median(times), 3)


def write_tools(folder: Path, rows: list[Any], count: int) -> None:
    folder.mkdir()
    for number in range(count):
        row, copy = rows[number % len(rows)], number // len(rows)
        tool = {
            "name": f"t{number}_{row['name']}"[:64],
            "summary": f"{row['description']} Region {copy}.",
            "parameters": row["parameters"],
            "process": {"command": ["true"]},
        }
        (folder / f"{number}.yaml").write_text(json.dumps(tool))
    (folder / "shop.db").touch()
    adapters = {"sql": {"sqlite": "shop.db", "query": "SELECT 1 AS one"}, "process": {"command": ["echo", "1"]}}
    for name, adapter in adapters.items():
        (folder / f"{name}.yaml").write_text(
            json.dumps({"name": name, "summary": name, "idempotent": True, name: adapter})
        )


def measure(folder: Path, queries: list[str]) -> dict[str, float]:
    started = time.perf_counter()
    with Sidecar(folder) as sidecar:
        ready_s = round(time.perf_counter() - started, 2)

        def call(tool: str) -> None:
            assert sidecar.post(f"/v1/tools/{tool}/call", {})["status"] == "ok"

        def mcp(method: str, **params: str) -> None:
            assert not sidecar.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})[
                "result"
            ].get("isError")

        return {
            "ready_s": ready_s,
            "select_ms": median_ms(lambda at: sidecar.post("/v1/tools/select", {"query": queries[at]})["tools"][11]),
            "http_sqlite_ms": median_ms(lambda _: call("sql")),
            "http_process_ms": median_ms(lambda _: call("process")),
            "mcp_sqlite_ms": median_ms(lambda _: mcp("tools/call", name="sql")),
            "mcp_list_ms": median_ms(lambda _: mcp("tools/list"), 5),
            "cli_call_ms": median_ms(
                lambda _: signalbox("tool", "call", "sql", "-c", str(folder / "signalbox.yaml")), 3
            ),
        }


def main() -> None:
    rows, queries = (
        [json.loads(line) for line in Path(sys.argv[1], name).read_bytes().splitlines()]
        for name in ("tools.jsonl", "queries.jsonl")
    )
    for count in map(int, sys.argv[2:] or ["50", "5000"]):
        with tempfile.TemporaryDirectory() as folder:
            write_tools(Path(folder, "tools"), rows, count)
            print(count, "tools:", measure(Path(folder), [query["text"] for query in queries]), flush=True)


if __name__ == "__main__":
    main()
