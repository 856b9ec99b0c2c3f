"""The tool loop's cost, and agent routing under overload and failure, through Envoy. Prints JSON."""

import asyncio
import http.client
import json
import random
import resource
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

from agents_server import SERVICE_SECONDS
from rig import CHAT_PATH, OTHER_CORE, ROOT, Rig, Server, free_port

AGENTS, SLOTS, STREAMS, EXTRA_TURNS = 3, 8, 2_000, 10
CAPACITY = AGENTS * SLOTS / SERVICE_SECONDS


def body(case: str, text: str = "hello", kilobytes: int = 0, stream: bool = False) -> bytes:
    filler = "The parcel left the warehouse on Tuesday, and should arrive soon. " * 15
    turns = [{"role": ["user", "assistant"][n % 2], "content": f"{n}. {filler}"} for n in range(kilobytes)]
    return json.dumps(
        {"model": case, "stream": stream, "messages": [*turns, {"role": "user", "content": text}]}
    ).encode()


def port_of(server: Server) -> int:
    return int(server.url.rpartition(":")[2])


def median_ms(server: Server, path: str, payload: bytes, times: int = 100) -> float:
    connection, taken = http.client.HTTPConnection("127.0.0.1", port_of(server)), []
    for _ in range(times):
        started = time.perf_counter()
        connection.request("POST", path, payload)
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200, reply.status
        taken.append(time.perf_counter() - started)
    return statistics.median(taken) * 1e3


def turns(envoy: Server, model: Server) -> list[dict[str, float]]:
    """A turn is one call of the model and one of a tool. Both answer at once, and their time is left in."""
    rows = []
    for kilobytes in [0, 24, 200]:
        one, many, plain = (
            median_ms(envoy, CHAT_PATH, body(it, kilobytes=kilobytes)) for it in ["one", "many", "plain"]
        )
        direct = median_ms(model, "/calls/", body("", kilobytes=kilobytes)) + median_ms(model, "/tool/", b"")
        turn = (many - one) / EXTRA_TURNS
        rows.append({"chat_kb": kilobytes, "turn_ms": turn, "same_calls_direct_ms": direct, "one_turn_loop_ms": one, "plain_route_ms": plain})  # fmt: skip
    return rows


async def send(envoy: Server, payload: bytes) -> tuple[int, asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port_of(envoy))
    writer.write(
        b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (CHAT_PATH.encode(), len(payload), payload)
    )
    return int((await reader.readline()).split()[1]), reader, writer


async def streams(case: str, envoy: Server, sidecar: Server) -> dict[str, float]:
    async def open_one(number: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        status, reader, writer = await send(envoy, body(case, f"question {number}", 4, stream=True))
        assert status == 200, status
        await reader.readuntil(b"word ")
        return reader, writer

    before, held = [sidecar.megabytes(), envoy.megabytes()], []
    for first in range(0, STREAMS, 50):
        held += await asyncio.gather(*map(open_one, range(first, first + 50)))
    await asyncio.sleep(3)
    after = [sidecar.megabytes(), envoy.megabytes()]
    for reader, writer in held:
        await reader.readuntil(b"word ")
        writer.close()
    return {"open": len(held), "sidecar_more_mb": after[0] - before[0], "envoy_more_mb": after[1] - before[1]}


@dataclass
class Outcome:
    text: str
    sent: float
    ended: float
    status: int


async def offer(envoy: Server, rate: float, seconds: float, texts: dict[str, float]) -> list[Outcome]:
    """Poisson arrivals, which do not slow down when the agents do."""

    async def one(text: str, due: float) -> Outcome:
        await asyncio.sleep(due)
        sent = time.monotonic()
        status, _, writer = await send(envoy, body("agents", text))
        writer.close()
        return Outcome(text, sent, time.monotonic(), status)

    draw, count = random.Random(1), int(rate * seconds)
    chosen = draw.choices(list(texts), list(texts.values()), k=count)
    return await asyncio.gather(*(one(text, draw.uniform(0, seconds)) for text in chosen))


async def overload(envoy: Server) -> dict[str, Any]:
    mix = {"P0 emergency": 0.2, "hello": 0.7, "no rush": 0.1}
    outcomes, rows = await offer(envoy, 2 * CAPACITY, 20, mix), {}
    for text, priority in zip(mix, ["urgent", "normal", "low"], strict=True):
        own = [it for it in outcomes if it.text == text]
        waits = [(it.ended - it.sent - SERVICE_SECONDS) * 1e3 for it in own if it.status == 200]
        rows[priority] = {"sent": len(own), "served": len(waits), "mean_wait_ms": statistics.mean(waits), "longest_wait_ms": max(waits)}  # fmt: skip
    return {**rows, "normal_over_urgent": rows["normal"]["mean_wait_ms"] / rows["urgent"]["mean_wait_ms"]}


async def kill(envoy: Server, agent: Server) -> dict[str, int]:
    load = asyncio.create_task(offer(envoy, 0.6 * CAPACITY, 10, {"hello": 1}))
    await asyncio.sleep(4)
    killed = time.monotonic()
    agent.stop()
    outcomes = await load
    failed = [it for it in outcomes if it.status != 200]
    return {
        "sent_before": sum(it.sent <= killed for it in outcomes),
        "failed_in_flight": sum(it.sent <= killed for it in failed),
        "sent_after": sum(it.sent > killed for it in outcomes),
        "failed_after": sum(it.sent > killed for it in failed),
    }


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Rig() as rig:
        ports = [free_port() for _ in range(1 + AGENTS)]
        model, *agents = (rig.spawn(port, sys.executable, ROOT / "benches/agents_server.py", port) for port in ports)
        model.pin(OTHER_CORE)
        schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
        call = {"method": "GET", "url": model.url + "/tool/"}
        tool = {"name": "get_order", "summary": "An order", "parameters": schema, "idempotent": True, "http": call}
        fitted = {"tokenizer": "o200k_base", "context_window": 32_000}
        upstreams = {name: {"url": f"{model.url}/{name}/v1", **fitted} for name in ["plain", "calls", "streams"]}
        looped = {"upstream": "calls", "tools": "get_order", "fallback": {"reply": "Done."}}
        config = {
            "upstreams": upstreams | {f"agent{n}": {"url": it.url + "/agent/v1"} for n, it in enumerate(agents)},
            "tools": {"sources": [str(rig.config("tool", tool))]},
            "intents": {"priority": True},
            "agents": {"members": {f"agent{n}": {"capabilities": ["help"], "max_concurrent": SLOTS} for n in range(AGENTS)}},
            "routes": [
                {"requested_model": "one", **looped, "loop": {"max_steps": 1}},
                {"requested_model": "many", **looped, "loop": {"max_steps": 1 + EXTRA_TURNS}},
                {"requested_model": "streams", "upstream": "streams", "tools": "get_order"},
                {"requested_model": "passed", "upstream": "streams"},
                {"requested_model": "agents", "capability": "help"},
                {"upstream": "plain"},
            ],
        }  # fmt: skip
        path = rig.config("agents", config)
        sidecar = rig.sidecar(path)
        envoy = rig.envoy(path, sidecar, "single")
        median_ms(envoy, CHAT_PATH, body("one"), 5)
        report = {
            "streams": asyncio.run(streams("streams", envoy, sidecar)),
            "streams_without_loop": asyncio.run(streams("passed", rig.envoy(path, sidecar, "single"), sidecar)),
            "overload": asyncio.run(overload(envoy)),
            "turns": turns(envoy, model),
            "kill": asyncio.run(kill(envoy, agents[0])),
        }
        print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
