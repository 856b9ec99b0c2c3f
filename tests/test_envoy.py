"""The filter among Envoy's other features, and within its VM's memory."""

import gzip
import http.client
import json
import queue
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from cryptography import x509
from harness import SMOL, Split, Up, Upstream, chat, wait_for
from harness.tls import write_certificate
from shop import Shop


def test_a_grpc_stream_passes_both_ways_unbuffered(tmp_path, mode):
    def shout(requests, context):
        assert not any(name.startswith("x-signalbox-") for name, _ in context.invocation_metadata())
        yield from (request.upper() for request in requests)

    handler = grpc.method_handlers_generic_handler("Echo", {"Shout": grpc.stream_stream_rpc_method_handler(shout)})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    config = {"upstreams": {"main": {"url": f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"}}}
    server.start()
    try:
        with Up(tmp_path, config, mode=mode) as stack, grpc.insecure_channel(f"127.0.0.1:{stack.port}") as channel:
            outgoing = queue.Queue()
            replies = channel.stream_stream("/Echo/Shout")(iter(outgoing.get, None), 20, [("x-signalbox-intent", "a")])
            for word in [b"one", b"two"]:
                outgoing.put(word)
                assert next(replies) == word.upper()
            outgoing.put(None)
            assert replies.code() == grpc.StatusCode.OK
    finally:
        server.stop(0)


def test_a_reader_waits_for_a_holder_behind_a_slow_filter(tmp_path):
    def delay_holder(_, manager):
        fault = {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault",
            "delay": {"fixed_delay": "0.3s", "percentage": {"numerator": 100}},
        }
        manager["http_filters"].insert(1, {"name": "fault", "typed_config": fault})

    with Upstream() as model:
        config = {"upstreams": {"main": {"url": model.url, "model": "chosen"}}}
        with Split(tmp_path, config, mode="pair", edit=delay_holder) as stack:
            assert stack.post(chat("hi")).status == 200
            assert (
                model.last.json == {**chat("hi"), "model": "chosen"}
                and model.last.headers["x-signalbox-route"] == "main"
            )


def test_the_tenant_can_be_the_mtls_peer(tmp_path):
    peer, files = "spiffe://mesh/ns/shop/sa/web", [str(tmp_path / name) for name in ["ca.pem", "key.pem"]]
    write_certificate(tmp_path, x509.UniformResourceIdentifier(peer), x509.DNSName("localhost"))

    def add_tls(listener, _):
        listener["filter_chains"][0]["transport_socket"] = {
            "name": "tls",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
                "common_tls_context": {
                    "tls_certificates": [
                        {"certificate_chain": {"filename": files[0]}, "private_key": {"filename": files[1]}}
                    ],
                    "validation_context": {"trusted_ca": {"filename": files[0]}},
                },
            },
        }

    def status(context):
        connection = http.client.HTTPSConnection("localhost", stack.port, timeout=10, context=context)
        connection.request("POST", "/v1/chat/completions", json.dumps(chat("hi")))
        return connection.getresponse().status

    anonymous, known = (ssl.create_default_context(cafile=files[0]) for _ in range(2))
    known.load_cert_chain(*files)
    with Upstream() as model:
        config = {
            "upstreams": {"main": {"url": model.url}},
            "identity": {"tenant": {"peer": True}},
            "tenants": {peer: {"upstreams": ["main"]}},
        }
        with Split(tmp_path, config, edit=add_tls) as stack:
            assert [status(anonymous), status(known)] == [403, 200]


def test_waiting_requests_cannot_exhaust_the_vm(tmp_path):
    """Each is 16 KB on the wire and 16 MB in the VM, which would trap at about the sixtieth."""
    body = gzip.compress(json.dumps(chat("Where is my order 20270001?")).encode().ljust(16_000_000))
    with Shop() as shop:
        files, release = shop.files(), threading.Event()
        files["tools/get_order.yaml"] |= {"timeout_ms": 30_000, "max_concurrency": 100}
        shop.orders.script = lambda call: (release.wait(25), call.reply({"status": "shipped"}))
        with Up(tmp_path, shop.config(), files) as stack, ThreadPoolExecutor(80) as pool:
            replies = [pool.submit(stack.post, body, {"content-encoding": "gzip"}) for _ in range(80)]
            wait_for(lambda: sum(reply.done() for reply in replies) + len(shop.orders.requests) == 80)
            release.set()
            assert {reply.result().status for reply in replies} == {200, 503}
            assert stack.post(body, {"content-encoding": "gzip"}).status == 200


def test_memory_does_not_pile_up_over_large_bodies_and_reloads(tmp_path):
    """Peer fault 14. The benchmarks give the figures; this fails only if every round leaks what it loaded."""

    def config(round_):
        tokenizer = [SMOL, "cl100k_base"][round_ % 2]
        return {"upstreams": {"main": {"url": model.url, "tokenizer": tokenizer, "context_window": 1000 + round_}}}

    def resident_after(rounds):
        for round_ in rounds:
            stack.reconfigure(config(round_))
            assert stack.post(b" " * 20_000_000).status == 413
            assert stack.post(json.dumps(chat("hi " * 2000, "hi")).encode().ljust(16_000_000)).status == 200
            model.reset()
        return int(Path(f"/proc/{stack.envoy.pid}/statm").read_text().split()[1])

    with Upstream() as model, Split(tmp_path, config(0)) as stack:
        warm = resident_after(range(1, 5))
        assert resident_after(range(5, 11)) < warm * 1.25
