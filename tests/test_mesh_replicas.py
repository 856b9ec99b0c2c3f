"""Two sidecars behind one Envoy."""

import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby

import pytest
from harness import chat, free_port, request, wait_for, write_files
from harness.stack import Stack
from istio import render, run_envoy
from shop import REFUND_QUESTION, Shop
from test_knowledge import seaweedfs

ACME = {"x-tenant": "acme"}
GRANTS = {"upstreams": ["*"], "knowledge": ["*"], "tools": ["*"]}
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}


class Replica(Stack):
    def start(self):
        listen = f"127.0.0.1:{self.sidecar_port}"
        self.process = self.spawn_until_ready("serve", "--listen", listen, "--drain-delay", 2)

    def stop(self):
        self.process.terminate()
        wait_for(lambda: self.api("/readyz").status == 503)
        assert self.process.wait(30) == 0

    def edit(self, config):
        before = self.bundle()
        write_files(self.folder, {"signalbox.yaml": config})
        wait_for(lambda: self.bundle() != before)


class Gateway(Stack):
    """An Envoy that balances over the replicas. Its health check stands in for the kubelet's readiness probe."""

    workers = 1

    def __init__(self, folder, replicas):
        super().__init__(folder, None, {"stack.log": ""})
        self.replicas = replicas

    def start(self):
        first = self.replicas[0]
        (self.folder / "filter.wasm").write_bytes(first.api("/filter.wasm").body)
        options = ["--listen", f"127.0.0.1:{self.port}", "--admin-port", self.admin_port, "--mode", "pair"]
        (bootstrap,) = render(first.config, "envoy", *options, "--wasm", self.folder / "filter.wasm")
        sidecars = bootstrap["static_resources"]["clusters"][0]
        sidecars["load_assignment"]["endpoints"][0]["lb_endpoints"] = [
            {"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": it.sidecar_port}}}}
            for it in self.replicas
        ]
        timing = {"timeout": "5s", "interval": "0.1s", "no_traffic_interval": "0.1s"}
        thresholds = {"healthy_threshold": 1, "unhealthy_threshold": 1}
        sidecars["health_checks"] = [{**timing, **thresholds, "http_health_check": {"path": "/readyz"}}]
        sidecars["common_lb_config"] = {"update_merge_window": "0s"}
        run_envoy(self, bootstrap)
        self.wait_for_all_replicas()
        wait_for(lambda: self.post(chat("hi"), ACME).status == 200)

    def wait_for_all_replicas(self):
        url = f"http://127.0.0.1:{self.admin_port}/stats?filter=cluster.signalbox.membership_healthy"
        wait_for(lambda: request(url).body.strip().endswith(b": 2"))

    @contextmanager
    def under_load(self, question, clients=4):
        """Yields each client's replies, in order."""
        logs, stop = [[] for _ in range(clients)], threading.Event()

        def client(replies):
            while not stop.wait(0.01):
                replies.append(self.post(chat(question), ACME))

        with ThreadPoolExecutor(clients) as pool:
            runs = [pool.submit(client, replies) for replies in logs]
            try:
                wait_for(lambda: all(logs))
                yield logs
            finally:
                stop.set()
        for run in runs:
            run.result()


@contextmanager
def pair(folder, config, files=None):
    with ExitStack() as stack:
        replicas = [stack.enter_context(Replica(folder / name, config, files, S3_KEYS)) for name in "ab"]
        yield stack.enter_context(Gateway(folder / "envoy", replicas)), *replicas


def changes(replies):
    """The upstreams that answered, without repeats."""
    return [name for name, _ in groupby(reply.text for reply in replies)]


def now_served_by(logs, name):
    wait_for(lambda: all(replies[-1].text == name for replies in logs), 90)


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.mark.conda
class TestWithRedisAndS3:
    @pytest.fixture(scope="class")
    @classmethod
    def config(cls, tmp_path_factory, shop):
        folder, port = tmp_path_factory.mktemp("stores"), free_port()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        with subprocess.Popen(redis, cwd=folder, stdout=subprocess.DEVNULL) as server, ExitStack() as stack:
            stack.callback(server.kill)
            _, endpoint = stack.enter_context(seaweedfs(folder / "s3"))
            config = shop.config()
            storage = {"url": "s3://bucket/knowledge", "endpoint": endpoint, "region": "us-east-1"}
            config["knowledge"]["handbook"] = {"sources": [{"path": "docs/", "shared": True}], "storage": storage}
            yield {
                **config,
                "state": {"redis": f"redis://127.0.0.1:{port}", "timeout_ms": 5000},
                "identity": {"tenant": {"header": "x-tenant"}},
                "tenants": {"acme": GRANTS, "metered": {**GRANTS, "limits": {"requests_per_minute": 100}}},
            }

    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, tmp_path_factory, config, shop):
        with pair(tmp_path_factory.mktemp("replicas"), config, shop.files()) as cluster:
            yield cluster

    def test_a_quota_of_100_admits_exactly_100(self, cluster):
        gateway, *replicas = cluster
        with ThreadPoolExecutor(16) as pool:
            statuses = pool.map(lambda _: gateway.post(chat("hi"), {"x-tenant": "metered"}).status, range(250))
        assert Counter(statuses) == {200: 100, 429: 150}
        shares = [it.metric("signalbox_api_duration_seconds_count", path="/v1/filter/decide") for it in replicas]
        assert min(shares) > 100, "each was asked often enough to admit 100 alone"

    def test_a_breaker_opened_on_one_is_open_on_the_other(self, cluster, shop):
        def call(replica):
            return replica.api("/v1/tools/get_order/call", {"arguments": {"order_id": "20270001"}}).json["status"]

        _, one, other = cluster
        shop.orders.script = lambda call: call.reply({}, 503)
        wait_for(lambda: call(one) == "circuit_open")
        shop.reset()
        assert call(other) == "circuit_open" and not shop.orders.requests
        assert [tool["in_service"] for tool in other.api("/v1/status").json["tools"]] == [False]

    def test_both_serve_the_version_that_one_built(self, cluster):
        gateway, one, other = cluster
        versions = {gateway.post(chat(REFUND_QUESTION), ACME).headers["x-signalbox-kb-version"] for _ in range(8)}
        assert versions == {it.api("/v1/status").json["knowledge"][0]["version"] for it in [one, other]}
        assert len(versions) == 1
        assert [it.metric("signalbox_knowledge_embedded_chunks_total") for it in [one, other]] == [3, 0]

    def test_a_rolling_restart_under_load_fails_no_request(self, cluster):
        gateway, *replicas = cluster
        with gateway.under_load(REFUND_QUESTION) as logs:
            for replica in replicas:
                replica.stop()
                replica.start()
                gateway.wait_for_all_replicas()
            wait_for(lambda: replicas[1].metric("signalbox_api_duration_seconds_count", path="/v1/filter/decide"))
        assert {(it.status, "x-signalbox-sources" in it.headers) for it in chain(*logs)} == {(200, True)}

    def test_an_edit_waits_for_every_replica_and_can_be_rolled_back(self, cluster, config):
        gateway, one, other = cluster
        edited = {**config, "routes": [{"upstream": "small", "knowledge": "handbook"}]}
        with gateway.under_load(REFUND_QUESTION) as logs:
            before = one.bundle()
            one.edit(edited)
            time.sleep(3)
            assert changes(chain(*logs)) == ["large"]
            other.edit(edited)
            now_served_by(logs, "small")

            assert one.api("/v1/bundles/pin", {"bundle": "0123"}).status == 404
            assert one.api("/v1/bundles/rollback", {}).json["offered"] == before
            now_served_by(logs, "large")
            wait_for(lambda: other.metric("signalbox_bundle_pin", state="held"))
            wait_for(lambda: other.metric("signalbox_proxy_workers", proxy="signalbox", bundle=before))
            assert other.api("/v1/bundles/pin", method="DELETE").json["pinned"] is None
            now_served_by(logs, "small")
        assert [changes(replies) for replies in logs] == [["large", "small", "large", "small"]] * 4


def test_with_no_redis_proxies_do_not_flap_and_go_back_when_a_rollout_is_undone(tmp_path, shop):
    def config(upstream):
        return {
            "upstreams": {"small": {"url": shop.small.url}, "large": {"url": shop.large.url}},
            "identity": {"tenant": {"header": "x-tenant"}},
            "tenants": {"acme": {**GRANTS, "limits": {"requests_per_minute": 10**6}}},
            "routes": [{"upstream": upstream}],
        }

    with pair(tmp_path, config("small")) as (gateway, old, new), gateway.under_load("hi", clients=8) as logs:
        new.edit(config("large"))
        now_served_by(logs, "large")
        polls = {"path": "/v1/filter/bundle", "status": "200"}
        offers = old.metric("signalbox_api_duration_seconds_count", **polls)
        wait_for(lambda: old.metric("signalbox_api_duration_seconds_count", **polls) > offers + 6, 60)
        assert [changes(replies) for replies in logs] == [["small", "large"]] * 8
        new.stop()
        now_served_by(logs, "small")
