"""Routing to agents by capability, through real Envoy, Redis and Consul."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from harness import SMOL, Split, Up, Upstream, chat, free_port, request, user, wait_for
from harness.upstream import answer, delta


class World(ExitStack):
    """Agents live on the servers `a`, `b` and `c`. A route is chosen by its capability's name in `x-case`."""

    def __init__(self):
        super().__init__()
        self.servers = {name: self.enter_context(Upstream(name)) for name in ["a", "b", "c", "outside"]}
        self.pool = self.enter_context(ThreadPoolExecutor(32))
        self.gate, self.consul_port, self.spare_port = threading.Semaphore(0), free_port(), free_port()
        routes = {name: {"capability": name} for name in ["billing", "single", "narrow", "dynamic", "flaky", "paced"]}
        routes["versioned"] = {"capability": "dynamic", "knowledge": "handbook"}
        routes["cached"] = {**routes["versioned"], "cache": {"ttl_s": 600}}
        routes["pooled"] = {"capability": "billing", "checks": {}}
        routes["looped"] = {"capability": "single", "checks": {"banned_terms": ["never"], "retries": 1}}
        upstreams = {name: {"url": server.url, "tokenizer": SMOL} for name, server in self.servers.items()}
        self.config = {
            "upstreams": {**upstreams, "spare": {"url": f"http://127.0.0.1:{self.spare_port}"}},
            "identity": {"tenant": {"header": "x-tenant"}},
            "tenants": {"acme": {"upstreams": ["*"], "knowledge": ["*"]}, "tiny": {"upstreams": ["b"]}},
            "knowledge": {"handbook": {"sources": [{"path": "docs/", "shared": True}]}},
            "intents": {"priority": True},
            "agents": {
                "members": {
                    "a": {"capabilities": ["billing"]},
                    "b": {"capabilities": ["billing", "flaky"]},
                    "spare": {"capabilities": ["flaky"]},
                    "single": {"upstream": "c", "capabilities": ["single"], "max_concurrent": 1},
                    "narrow": {"upstream": "c", "capabilities": ["narrow"], "context_window": 200},
                    "quick": {"upstream": "a", "capabilities": ["paced"], "latency_target_ms": 60_000},
                    "slow": {"upstream": "b", "capabilities": ["paced"], "latency_target_ms": 5},
                },
                "hosts": ["a", "b"],
                "queue": {"max_wait_ms": 8_000, "max_waiting": 4},
                "consul": {"url": f"http://127.0.0.1:{self.consul_port}", "service": "helpers"},
            },
            "routes": [{"name": name, "headers": {"x-case": name}, **route} for name, route in routes.items()],
        }
        self.files = {"docs/refunds.md": "# Refunds\n\nA refund takes 5 days.\n"}

    def post(self, case, *messages, tenant="acme", stack=None):
        return (stack or self.stack).post(chat(*messages or ["hello"]), {"x-case": case, "x-tenant": tenant})

    def agent(self, name):
        return next((it for it in self.stack.api("/v1/agents").json["agents"] if it["name"] == name), None)

    def register(self, name, **spec):
        return self.stack.api(f"/v1/agents/{name}", {"capabilities": ["dynamic"], **spec}, method="PUT")

    def occupy(self):
        """Fills the one slot of `single`. Each of its answers waits for the gate."""
        self.servers["c"].script = lambda call: (self.gate.acquire(timeout=30), answer(call))
        first = self.pool.submit(self.post, "single", "first")
        wait_for(lambda: self.servers["c"].requests)
        return first

    def enqueue(self, *texts, case="single"):
        waiting = []
        for text in texts:
            before = self.agent("single")["waiting"]
            waiting.append(self.pool.submit(self.post, case, text))
            wait_for(lambda before=before: self.agent("single")["waiting"] > before)
        return waiting

    def open_stream(self):
        body = json.dumps(chat("hello", stream=True)).encode()
        client = socket.create_connection(("127.0.0.1", self.stack.port))
        head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nx-tenant: acme\r\nx-case: single\r\n"
        client.sendall(b"%scontent-length: %d\r\n\r\n%s" % (head, len(body), body))
        return client

    @property
    def served(self):
        return [received.messages[-1]["content"] for received in self.servers["c"].requests]


@pytest.fixture(scope="module")
def started(tmp_path_factory, mode):
    with World() as world:
        world.stack = world.enter_context(Up(tmp_path_factory.mktemp("fleet"), world.config, world.files, mode=mode))
        yield world


@pytest.fixture
def world(started):
    started.gate = threading.Semaphore(0)
    for server in started.servers.values():
        server.reset()
    yield started
    started.gate.release(100)
    wait_for(lambda: not any(agent["in_flight"] for agent in started.stack.api("/v1/agents").json["agents"]))


def test_envoy_carries_a_request_to_a_granted_agent_with_the_capability(world):
    assert {world.post("billing").text for _ in range(30)} == {"a", "b"}
    assert world.servers["a"].last.headers["x-signalbox-upstream"] == "a"
    assert "x-signalbox-pass" not in world.servers["a"].last.headers
    assert {world.post("billing", tenant="tiny").text for _ in range(15)} == {"b"}
    assert "no agent" in world.post("single", tenant="tiny").error


def test_trimming_uses_the_chosen_agents_window(world):
    history = [
        message for n in range(40) for message in [user(f"Question {n}"), {"role": "assistant", "content": "Yes"}]
    ]
    assert int(world.post("narrow", *history, "hello").headers["x-signalbox-trimmed"]) > 40
    assert "x-signalbox-trimmed" not in world.post("single", *history, "hello").headers


def test_an_agent_that_misses_its_latency_target_gets_little_traffic(world):
    world.servers["b"].script = lambda call: (time.sleep(0.1), answer(call))
    wait_for(lambda: world.post("paced") and world.agent("slow")["weight"] < 0.05)
    assert [world.post("paced").text for _ in range(40)].count("b") <= 7


def test_urgent_requests_go_first_and_low_priority_is_shed_first(world):
    waiting = [world.occupy(), *world.enqueue("no rush 1", "ordinary 1", "ordinary 2")]
    [shed] = world.enqueue("no rush 2")
    waiting.append(world.pool.submit(world.post, "single", "P0 emergency"))
    assert (shed.result(5).status, shed.result().headers["retry-after"]) == (503, "1")
    world.gate.release(5)
    assert [reply.result().status for reply in waiting] == [200] * 5
    assert world.served == ["first", "P0 emergency", "ordinary 1", "ordinary 2", "no rush 1"]


def test_a_running_loop_yields_to_urgent_work_between_steps(world):
    def script(call):
        call.server.name = "never" if len(call.server.requests) == 1 else "c"
        world.gate.acquire(timeout=30)
        answer(call)

    world.servers["c"].script = script
    loop = world.pool.submit(world.post, "looped", "loop")
    wait_for(lambda: world.served)
    [urgent] = world.enqueue("P0 emergency")
    world.gate.release(3)
    assert (loop.result().text, urgent.result().text, world.served) == ("c", "c", ["loop", "P0 emergency", "loop"])


def test_a_loop_moves_to_another_agent_of_its_pool(world):
    world.servers["a"].script = lambda call: call.reply({}, 500)
    assert {world.post("pooled").text for _ in range(30)} == {"b"}
    assert len(world.servers["a"].requests) == 3 and not world.agent("a")["healthy"]
    world.servers["a"].script, world.servers["b"].script = None, world.servers["a"].script
    assert world.post("pooled").text == "a"


def test_slots_and_places_come_back_when_clients_disconnect(world):
    def stream():
        yield delta("Hi")
        world.gate.acquire(timeout=30)

    world.servers["c"].script = lambda call: call.stream(stream())
    with world.open_stream() as served:
        assert served.recv(1)
        with world.open_stream():
            wait_for(lambda: world.agent("single")["waiting"] == 1)
        wait_for(lambda: world.agent("single")["waiting"] == 0, 3)
    wait_for(lambda: world.agent("single")["in_flight"] == 0, 3)
    assert len(world.served) == 1 and world.agent("single")["healthy"]


def test_a_dead_agent_gets_no_more_requests_until_it_accepts_connections(world):
    wait_for(lambda: world.post("flaky").status == 503)
    assert {world.post("flaky").text for _ in range(25)} == {"b"}
    with socket.create_server(("127.0.0.1", world.spare_port)):
        wait_for(lambda: world.agent("spare")["healthy"])


def test_a_registration_lasts_as_long_as_its_heartbeat(world):
    assert world.post("dynamic").status == 503
    assert world.register("new", url=world.servers["b"].url, lease_s=2).status == 200
    assert world.post("dynamic").text == "b"
    wait_for(lambda: world.agent("new") is None)
    assert world.register("new", upstream="a").status == 200 and world.post("dynamic").text == "a"
    assert world.stack.api("/v1/agents/new", method="DELETE").status == 204 and world.post("dynamic").status == 503


def test_a_registration_cannot_name_a_host_that_the_config_does_not_allow(world):
    outside = world.servers["outside"].url
    for spec in [{"url": outside}, {"upstream": "outside"}, {"upstream": "a", "url": outside}, {}]:
        assert world.register("new", **spec).status == 403
    assert world.register("single", upstream="a").status == 403
    assert [world.register("new", upstream="a", **bad).status for bad in [{"max_concurrent": 0}, {"typo": 1}]] == [
        400
    ] * 2
    assert request(world.stack.sidecar_url + "/v1/agents/new", {"upstream": "a"}, method="PUT").status == 401


def test_the_previous_knowledge_version_serves_until_an_agent_has_moved(world):
    def ask():
        reply = world.post("versioned", "How long does a refund take?")
        days = world.servers[reply.text].last.messages[-1]["content"].partition(" days")[0][-1]
        return reply.text, reply.headers["x-signalbox-kb-version"], days

    old = world.stack.api("/v1/knowledge/handbook/watch").json["version"]
    for name in "ab":
        assert world.register(f"on-{name}", upstream=name, knowledge={"handbook": old}, lease_s=60).status == 200
    (world.stack.folder / "docs/refunds.md").write_text("# Refunds\n\nA refund takes 9 days.\n")
    new = world.stack.api(f"/v1/knowledge/handbook/watch?version={old}").json["version"]
    assert new != old and ask()[1:] == (old, "5")
    assert world.register("on-b", upstream="b", knowledge={"handbook": new}).json["knowledge"] == {"handbook": new}
    assert {ask() for _ in range(12)} == {("b", new, "9")}
    for name in "ab":
        world.stack.api(f"/v1/agents/on-{name}", method="DELETE")


def test_an_erased_document_is_not_served_from_the_cache_to_agents_on_its_version(world):
    documents, row = "/v1/knowledge/handbook/documents", {"id": "ann", "text": "Ann lives at 4 Elm Street."}
    version = world.stack.api(f"{documents}?wait=true&shared=true", {"documents": [row]}).json["version"]
    assert world.register("behind", upstream="a", knowledge={"handbook": version}, lease_s=60).status == 200
    replies = [world.post("cached", "Where does Ann live?") for _ in range(2)]
    assert [reply.headers.get("x-signalbox-cache") for reply in replies] == [None, "hit"]
    assert b"Elm Street" in world.servers["a"].last.body
    assert world.stack.api(f"{documents}/ann?erase=true&wait=true", method="DELETE").status == 200
    after = world.post("cached", "Where does Ann live?")
    world.stack.api("/v1/agents/behind", method="DELETE")
    assert after.status == 503 and "no longer keeps the version" in after.error


@pytest.mark.conda
def test_agents_are_read_from_consul(world):
    ports = {"http": world.consul_port, "server": free_port(), "serf_lan": free_port()}
    ports |= dict.fromkeys(["dns", "grpc", "serf_wan"], -1)
    settings = world.stack.folder / "consul.json"
    settings.write_text(json.dumps({"ports": ports, "disable_update_check": True, "node_name": "node"}))
    consul = world.stack.spawn("consul", "agent", "-dev", "-log-level", "err", "-config-file", settings)

    def put(path, body=b""):
        return request(f"http://127.0.0.1:{world.consul_port}/v1/agent/{path}", body, method="PUT").status == 200

    for name in ["outside", "b"]:
        service = {"Name": "helpers", "ID": name, "Port": world.servers[name].server_port, "Tags": ["dynamic"]}
        service |= {"Meta": {"max_concurrent": "3"}, "Check": {"TTL": "60s", "Status": "passing"}}
        wait_for(lambda service=service: put("service/register", service))
    assert wait_for(lambda: world.agent("b@node"))["max_concurrent"] == 3
    assert world.post("dynamic").text == "b" and world.agent("outside@node") is None
    assert put("check/fail/service:b")
    wait_for(lambda: world.agent("b@node") is None)
    consul.kill()


def test_replicas_share_a_cap_and_a_dead_proxys_slot_comes_back(tmp_path):
    with World() as world:
        port = free_port()
        config = {**world.config, "state": {"redis": f"redis://127.0.0.1:{port}"}}
        config["agents"]["queue"]["max_wait_ms"] = 25_000
        first, second = (Split(tmp_path / name, config, world.files) for name in "12")
        first.spawn("redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", tmp_path)
        world.stack = world.enter_context(first)
        world.enter_context(second)
        world.occupy()
        waiting = world.pool.submit(world.post, "single", "second", stack=second)
        time.sleep(6.5)  # Longer than a lease, which the first proxy must renew.
        assert world.served == ["first"]
        first.envoy.kill()
        wait_for(lambda: world.served == ["first", "second"], 10)
        world.gate.release(2)
        assert waiting.result().text == "c"
