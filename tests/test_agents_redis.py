"""The answer cache and memory on two replicas, through real Envoy and Redis."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from harness import Split, chat, free_port, wait_for
from scripted import Model

ACME = {"x-signalbox-tenant": "acme"}


class World(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.model = folder, free_port(), self.enter_context(Model("model"))
        self.start_redis()
        routes = {"cached": {"cache": {"ttl_s": 600}}, "memory": {"memory": True}}
        config = {
            "upstreams": {"model": {"url": self.model.url}},
            "identity": {"tenant": {"header": "x-tenant"}, "user": {"header": "x-user"}},
            "tenants": {name: {"upstreams": ["*"]} for name in ["acme", "globex"]},
            "state": {"redis": f"redis://127.0.0.1:{self.port}", "timeout_ms": 5000},
            "memory": {"recent_turns": 1, "recalled_turns": 1},
            "routes": [{"headers": {"x-case": name}, "upstream": "model", **route} for name, route in routes.items()],
        }
        self.first, self.second = (self.enter_context(Split(folder / name, config)) for name in "12")

    def start_redis(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.redis = self.enter_context(subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL))
        self.callback(self.redis.kill)
        wait_for(lambda: socket.create_connection(("127.0.0.1", self.port))).close()

    def ask(self, replica, case, text, tenant="acme", user="ann"):
        reply = replica.post(chat(text), {"x-case": case, "x-tenant": tenant, "x-user": user})
        assert reply.status == 200, reply.body
        return reply.text

    def shown(self, replica, text, **who):
        """All that the model is sent on the route that remembers."""
        self.ask(replica, "memory", text, **who)
        return self.model.last.body.decode()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with World(tmp_path_factory.mktemp("redis")) as world:
        yield world


@pytest.fixture
def world(started):
    started.model.plays(*"123456789")
    return started


def test_replicas_share_a_callers_cached_answers(world):
    assert [world.ask(replica, "cached", "hello") for replica in [world.first, world.second]] == ["1", "1"]
    assert world.ask(world.second, "cached", "hello", user="bob") == "2"
    assert world.ask(world.second, "cached", "hello", tenant="globex") == "3"


def test_replicas_share_a_users_memory_and_either_can_erase_it(world):
    for text in ["My cat is called Miso", "Invoices go to the Berlin office", "Thanks a lot"]:
        world.shown(world.first, text)
    question = "What is the name of my pet?"
    recalled = world.shown(world.second, question)
    assert "Miso" in recalled and "Thanks" in recalled and "Berlin" not in recalled
    for who in [{"user": "bob"}, {"tenant": "globex"}]:
        assert "Miso" not in world.shown(world.second, question, **who)
    listed = world.first.api("/v1/memory/ann", headers=ACME).json["conversations"]["default"]
    assert [item["weight"] for item in listed] == [2, 1, 1, 1]
    assert world.second.api("/v1/memory/ann", headers=ACME, method="DELETE").json == {"erased": 4}
    assert "Miso" not in world.shown(world.first, question)
    assert world.first.api("/v1/memory/bob", headers=ACME).json["conversations"]


def test_while_redis_is_down_each_replica_caches_alone_and_nothing_is_remembered(world):
    world.redis.kill()
    world.redis.wait()
    try:
        replicas = [world.first, world.second] * 2
        assert [world.ask(replica, "cached", "anyone there?") for replica in replicas] == ["1", "2", "1", "2"]
        world.shown(world.first, "My dog is called Rex", user="cy")
        assert "Rex" not in world.shown(world.first, "What is the name of my pet?", user="cy")
        assert world.first.api("/v1/memory/cy", headers=ACME, method="DELETE").status == 503
    finally:
        world.start_redis()
        for replica in [world.first, world.second]:
            wait_for(lambda replica=replica: replica.api("/v1/memory/cy", headers=ACME).status == 200)
