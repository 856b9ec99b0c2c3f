"""What happens when the sidecar, the config or Envoy's set-up is at fault."""

import json
import socket
import threading
from http.server import ThreadingHTTPServer

import pytest
from harness import Split, chat, h2_request, request, wait_for, write_files
from harness.upstream import Handler
from shop import REFUND_PASSAGE, REFUND_QUESTION, WEATHER_QUESTION, WINDOW, Shop, long_chat, smol_tokens

PATH = "/v1/chat/completions"


@pytest.fixture
def shop():
    with Shop() as shop:
        yield shop


def plain(shop, **settings):
    return {"upstreams": {"small": {"url": shop.small.url}}, **settings}


def test_routing_and_trimming_outlive_the_sidecar(tmp_path, shop, mode):
    """Peer fault 12: the sidecar is killed, then hangs, then answers with HTML, and then returns."""

    def assert_degraded():
        assert stack.post(chat("Fix this Rust code")).text == "large"
        assert "x-signalbox-trimmed" in stack.post(chat(*long_chat(60))).headers
        assert smol_tokens(shop.small.last.messages) <= WINDOW
        refused = stack.post(chat(REFUND_QUESTION))
        assert (refused.status, refused.headers["retry-after"]) == (503, "1") and "`handbook`" in refused.error
        lenient = stack.post(chat(REFUND_QUESTION), {"x-case": "lenient"})
        assert (lenient.text, lenient.headers["x-signalbox-degraded"]) == ("large", "knowledge")
        assert shop.large.last.messages[-1]["content"] == REFUND_QUESTION

    config = {**shop.config(), "limits": {"callout_timeout_ms": 1500}}
    with Split(tmp_path, config, shop.files(), mode=mode) as stack:
        stack.kill_sidecar()
        assert_degraded()
        assert stack.post(chat("Where is my order 20270001?")).status == 503

        with socket.create_server(("127.0.0.1", stack.sidecar_port)):
            assert_degraded()

        with ThreadingHTTPServer(("127.0.0.1", stack.sidecar_port), Handler) as impostor:
            impostor.requests = []
            impostor.script = lambda call: call.reply(b"<html>hello</html>", headers={"connection": "close"})
            threading.Thread(target=impostor.serve_forever, args=(0.05,)).start()
            try:
                assert_degraded()
                wait_for(lambda: "a bundle was refused" in stack.log)
                assert_degraded()
            finally:
                impostor.shutdown()

        stack.start_sidecar()
        reply = stack.post(chat(REFUND_QUESTION))
        assert "x-signalbox-degraded" not in reply.headers and REFUND_PASSAGE in shop.large.last.messages[-1]["content"]
        wait_for(lambda: stack.metric("signalbox_degraded_total", step="knowledge") >= 4)


class WithoutSidecar(Split):
    """An Envoy that starts before its sidecar has."""

    def start(self):
        self.start_sidecar()
        (self.folder / "filter.wasm").write_bytes(self.api("/filter.wasm").body)
        self.kill_sidecar()
        self.start_envoy("--wasm", self.folder / "filter.wasm")


def test_requests_wait_briefly_for_the_first_bundle(tmp_path, shop, mode):
    with WithoutSidecar(tmp_path, plain(shop), mode=mode) as stack:
        refused = stack.post(chat("hi"))
        assert (refused.status, refused.headers["retry-after"]) == (503, "1") and "no policy yet" in refused.error
        assert request(stack.url + "/v1/models").status == 200

        replies = []
        waiting = threading.Thread(target=lambda: replies.append(stack.post(chat("hi"))))
        stack.start_sidecar()
        waiting.start()
        waiting.join()
        assert replies[0].text == "small" and shop.small.last.headers["x-signalbox-route"] == "small"


def test_failing_open_passes_requests_but_not_their_signalbox_headers(tmp_path, shop, mode):
    """Peer fault 21."""
    with WithoutSidecar(tmp_path, plain(shop, on_failure="open"), mode=mode) as stack:
        reply = stack.post(chat("hi"), [("x-signalbox-intent", "forged")] * 2)
        assert (reply.text, reply.headers["x-signalbox-degraded"]) == ("small", "policy")
        assert shop.small.last.json == chat("hi") and "x-signalbox-intent" not in shop.small.last.headers


def test_a_bad_edit_keeps_the_last_good_config(tmp_path, shop, mode):
    config = shop.config()
    with Split(tmp_path, config, shop.files(), mode=mode) as stack:
        write_files(tmp_path, {"signalbox.yaml": {**config, "routes": [{"upstream": "larg"}]}})
        wait_for(lambda: stack.metric("signalbox_config_reloads_total", result="failure"))
        assert stack.metric("signalbox_config_last_reload_successful") == 0
        wait_for(lambda: "unknown upstream `larg`; the nearest valid name is `large`" in stack.log)
        assert stack.post(chat(WEATHER_QUESTION)).text == "small"

        stack.reconfigure({**config, "routes": [{"upstream": "large"}]})
        assert stack.post(chat(WEATHER_QUESTION)).text == "large"
        assert stack.metric("signalbox_config_last_reload_successful") == 1


def test_a_key_goes_nowhere_until_envoy_routes_to_its_upstream(tmp_path, shop, mode):
    def config(name, url):
        upstreams = {"small": {"url": shop.small.url}, "paid": {"url": shop.large.url, "api_key": {"env": "PAID_KEY"}}}
        upstreams[name] = {"url": url, "api_key": {"env": "PAID_KEY"}}
        return {"upstreams": upstreams, "routes": [{"upstream": name}]}

    with Split(tmp_path, config("paid", shop.large.url), env={"PAID_KEY": "sk-paid"}, mode=mode) as stack:
        for name in ["added", "paid"]:
            stack.reconfigure(config(name, shop.orders.url))
            reply = stack.post(chat("hi"))
            assert reply.status == 503 and f"no route to the upstream `{name}`" in reply.error
        assert not shop.small.requests + shop.large.requests + shop.orders.requests


def test_passages_that_overflow_envoys_buffer_give_a_clear_error(tmp_path, shop, mode):
    size = 65_535

    def shrink_buffer(listener, manager):
        listener["per_connection_buffer_limit_bytes"] = size
        manager["http2_protocol_options"]["initial_stream_window_size"] = size

    def padded(question, length):
        return json.dumps(chat(question)).encode().ljust(length)

    with Split(tmp_path, shop.config(), shop.files(), mode=mode, edit=shrink_buffer) as stack:
        for send in [stack.post, lambda body, headers=None: h2_request(stack.url + PATH, body, headers)]:
            for question, headers, length in [
                (REFUND_QUESTION, {}, size - 10),
                (WEATHER_QUESTION, {"x-case": "prompted"}, size - 10),
                (WEATHER_QUESTION, {}, 4 * size),
            ]:
                body = padded(question, length)
                reply = send([body[:100], body[100:]], headers)
                assert reply.status == 413 and "larger than Envoy's buffer" in reply.error
                assert send(padded(REFUND_QUESTION, size - 2000)).text == "large"
        assert not shop.small.requests


@pytest.mark.parametrize("limit", [32 << 10, 1 << 20])
def test_rendered_manifests_raise_envoys_buffer_to_the_limit(tmp_path, shop, mode, limit):
    """Peer fault 6."""
    config = plain(shop, limits={"max_body_bytes": limit}, routes=[{"upstream": "small", "prompt": "Be brief."}])
    with Split(tmp_path, config, mode=mode) as stack:
        bodies = [json.dumps(chat("hi")).encode().ljust(limit + excess) for excess in [-1, 0, 1]]
        assert [stack.post(body).status for body in bodies] == [200, 200, 413]
        assert [h2_request(stack.url + PATH, body).status for body in bodies] == [200, 200, 413]


def drop_holder(_, manager):
    del manager["http_filters"][1]


def swap_pair(_, manager):
    filters = manager["http_filters"]
    filters[0], filters[1] = filters[1], filters[0]


def drop_flag(_, manager):
    del manager["http_filters"][0]["typed_config"]["config"]["allow_on_headers_stop_iteration"]


@pytest.mark.parametrize(
    ("layout", "edit", "cause"),
    [
        ("pair", drop_holder, "holder is missing"),
        ("pair", swap_pair, "before the reader"),
        ("single", drop_flag, "allow_on_headers_stop_iteration"),
    ],
)
def test_a_set_up_that_cannot_work_says_why(tmp_path, shop, layout, edit, cause):
    """Peer fault 1."""
    with Split(tmp_path, plain(shop), mode=layout, edit=edit) as stack:
        for _ in range(2):
            reply = stack.post(chat("hi"))
            assert reply.status == 500 and cause in reply.error
            assert request(stack.url + "/v1/models").status == 200
        assert [received.method for received in shop.small.requests] == ["GET", "GET"]


def test_envoy_routes_again_on_the_intent_after_an_earlier_filter_read_the_route(tmp_path, shop, mode):
    """Peer fault 2."""

    def route_on_intent(_, manager):
        def route(upstream, *headers):
            return {
                "match": {"prefix": "/", "headers": list(headers)},
                "route": {"cluster": f"signalbox_upstream_{upstream}"},
            }

        def on(intent):
            return {"name": "x-signalbox-intent", "string_match": {"exact": intent}}

        manager["route_config"]["virtual_hosts"][0]["routes"] = [
            route("large", on("code")),
            route("orders", on("refund")),
            route("small"),
        ]
        reads_route = {"inline_string": "function envoy_on_request(handle) handle:metadata() end"}
        lua = {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
            "default_source_code": reads_route,
        }
        manager["http_filters"].insert(0, {"name": "lua", "typed_config": lua})

    upstreams = {server.name: {"url": server.url} for server in [shop.small, shop.large, shop.orders]}
    config = {"upstreams": upstreams, "intents": shop.config()["intents"], "routes": [{"name": "kept"}]}
    shop.orders.reset()
    with Split(tmp_path, config, mode=mode, edit=route_on_intent) as stack:
        answers = [stack.post(chat(text)).text for text in ["Fix this Rust code", REFUND_QUESTION, WEATHER_QUESTION]]
        assert answers == ["large", "orders", "small"]
