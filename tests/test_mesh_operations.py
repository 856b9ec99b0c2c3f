"""Roles, pins, shadow mode and `doctor`."""

import json

import pytest
from harness import TOKEN, Alone, Split, Up, chat, free_port, signalbox, wait_for, write_files
from shop import REFUND_QUESTION, Shop, long_chat

TOKENS = {
    "SIGNALBOX_ADMIN_TOKEN": "admins",
    "SIGNALBOX_TENANT_TOKENS": "acme=acmes, acme=next=\nglobex=globexs,gone=old",
}


@pytest.fixture
def shop():
    with Shop() as shop:
        yield shop


class TestRoles:
    SEARCH = "/v1/knowledge/handbook/search"

    @pytest.fixture(scope="class")
    @classmethod
    def call(cls, tmp_path_factory):
        sources = [{"path": f"{name}/", "tenant": name} for name in ["acme", "globex"]]
        config = {
            "upstreams": {"model": {"url": "builtin"}},
            "identity": {"tenant": {"header": "x-tenant"}},
            "tenants": {name: {"knowledge": ["*"]} for name in ["acme", "globex"]},
            "knowledge": {"handbook": {"sources": sources}},
        }
        files = {f"{name}/plan.md": f"The plan of {name}." for name in ["acme", "globex"]}
        with Alone(tmp_path_factory.mktemp("roles"), config, files, TOKENS) as sidecar:
            yield lambda token, path, body=None, **headers: sidecar.api(
                path, body, {"authorization": f"Bearer {token}", **headers}
            )

    @pytest.mark.parametrize(
        ("path", "body", "allowed"),
        [
            ("/v1/filter/bundle", None, {TOKEN}),
            ("/v1/responder/chat/completions", chat("hi"), {TOKEN}),
            (SEARCH, {"query": "plan"}, {"acmes", "next="}),
            ("/v1/tools", None, {"acmes", "next="}),
            ("/v1/knowledge/handbook/versions", None, set()),
            ("/v1/knowledge/handbook/build", {}, set()),
            ("/v1/decisions", None, set()),
            ("/v1/status", None, set()),
            ("/v1/explain", {"text": "hi"}, set()),
        ],
    )
    def test_each_token_opens_only_its_own_routes(self, call, path, body, allowed):
        statuses = {token: call(token, path, body).status for token in ["admins", TOKEN, "acmes", "next=", "old", "x"]}
        refused = dict.fromkeys(statuses, 403)
        assert statuses == {**refused, **dict.fromkeys({"admins", *allowed}, 200), "x": 401}

    def test_a_tenant_cannot_name_another(self, call):
        def search(token, tenant=None):
            return call(token, self.SEARCH, {"query": "plan"}, **({"x-signalbox-tenant": tenant} if tenant else {}))

        for reply in [search("acmes"), search("acmes", "acme"), search("admins", "acme")]:
            assert [hit["text"] for hit in reply.json["hits"]] == ["The plan of acme."]
        assert search("acmes", "globex").status == 403

    @pytest.mark.parametrize(("pairs", "cause"), [("s3cret", "tenant=token"), (f"acme={TOKEN}", "different tokens")])
    def test_bad_tokens_stop_the_start_and_are_not_printed(self, tmp_path, pairs, cause):
        write_files(tmp_path, {"signalbox.yaml": {"upstreams": {"model": {"url": "builtin"}}}})
        done = signalbox("serve", "--listen", "127.0.0.1:0", cwd=tmp_path, env={"SIGNALBOX_TENANT_TOKENS": pairs})
        assert done.returncode == 1 and cause in done.stderr and pairs not in done.stderr


def test_a_pinned_bundle_outlives_edits_and_the_sweep_of_unused_ones(tmp_path):
    def saying(text):
        return {"upstreams": {"model": {"url": "builtin"}}, "routes": [{"reply": text}]}

    def edit(config):
        before = sidecar.metric("signalbox_config_reloads_total")
        write_files(tmp_path, {"signalbox.yaml": config})
        wait_for(lambda: sidecar.metric("signalbox_config_reloads_total") > before)
        return sidecar.bundle()

    def held():
        return sidecar.api("/v1/status").json["bundles"]["held"]

    with Alone(tmp_path, saying("first")) as sidecar:
        pinned = sidecar.bundle()
        assert sidecar.api("/v1/bundles/pin", {"bundle": pinned}).status == 200
        unused, previous = edit(saying("second")), edit(saying("third"))
        # These all give one bundle, and so take one of the eight places.
        (current,) = {edit({**saying("fourth"), "tests": [{"text": "?" * size}]}) for size in range(10)}
        assert held() == [current, previous, unused, pinned]
        wait_for(lambda: unused not in held(), 90)
        assert held() == [current, previous, pinned]


def test_shadow_mode_reports_and_changes_nothing(tmp_path, shop, mode):
    config = {
        **shop.config(),
        "mode": "shadow",
        "knowledge": {"handbook": {"sources": [{"path": "docs/", "shared": True}]}},
        "identity": {"tenant": {"header": "x-tenant"}},
        "tenants": {
            "acme": {"upstreams": ["*"], "knowledge": ["*"], "tools": ["*"], "limits": {"requests_per_minute": 1}}
        },
        "guards": {"deny": ["forbidden"]},
    }
    chats = [chat("Fix this Rust code"), chat(REFUND_QUESTION), chat("Where is my order 20270001?"), chat("forbidden")]
    bodies = [json.dumps(body).encode() for body in [*chats, chat(*long_chat(60))]] + [b"{broken"]
    with Up(tmp_path, config, shop.files(), mode=mode) as stack:
        replies = [stack.post(body, {"x-tenant": "acme"}) for body in bodies] + [stack.post(bodies[0])]
        assert [reply.text for reply in replies] == ["small"] * 7
        assert [received.body for received in shop.small.requests] == [*bodies, bodies[0]]
        assert not [name for it in [*replies, *shop.small.requests] for name in it.headers if "signalbox" in name]

        wait_for(lambda: stack.metric("signalbox_requests_total", mode="shadow") == 7)
        records = stack.api("/v1/decisions").json["decisions"][::-1]
        assert [record["route"] for record in records[:3]] == ["code", "refund", "order_status"]
        assert [record["fault"] for record in records[3:]] == ["policy", None, "client", "policy"]
        assert not shop.large.requests and not shop.orders.requests
        assert not stack.metric("signalbox_api_duration_seconds_count", path="/v1/filter/decide")


class TestDoctor:
    def examine(self, stack, *options):
        done = signalbox("doctor", "--json", "-c", stack.config, stack.url, *options)
        failed = {it["check"]: it["detail"] for it in json.loads(done.stdout) if it["verdict"] != "ok"}
        assert done.returncode == bool(failed)
        return failed

    def test_a_sound_deployment_passes_and_no_model_is_called_unless_asked(self, tmp_path, shop):
        upstreams = {"small": {"url": shop.small.url}, "gone": {"url": f"http://127.0.0.1:{free_port()}"}}
        config = {"upstreams": upstreams, "routes": [{"requested_model": "gone", "upstream": "gone"}]}
        with Split(tmp_path, config) as stack:
            assert self.examine(stack, "--sidecar", stack.sidecar_url) == {} and not shop.small.requests
            assert self.examine(stack, "--call", "hi") == {} and len(shop.small.requests) == 1
            assert "unreachable" in self.examine(stack, "--call", "hi", "--model", "gone")["chat"]
            write_files(tmp_path, {"other.yaml": {**config, "scope": {"chat": ["/elsewhere"]}}})
            stack.config = tmp_path / "other.yaml"
            assert "outside `scope`" in self.examine(stack)["filter"]

    def test_a_small_buffer_is_named_and_measured(self, tmp_path, shop):
        def shrink(listener, manager):
            listener["per_connection_buffer_limit_bytes"] = 1 << 20
            manager["http2_protocol_options"]["initial_stream_window_size"] = 1 << 16

        with Split(tmp_path, {"upstreams": {"small": {"url": shop.small.url}}}, edit=shrink) as stack:
            failed = self.examine(stack)
            assert "1048576 bytes passes" in failed["buffer"] and "too small" in failed["buffer, HTTP/2"]

    def test_a_missing_holder_is_named(self, tmp_path, shop):
        config = {"upstreams": {"small": {"url": shop.small.url}}}
        with Split(tmp_path, config, mode="pair", edit=lambda _, manager: manager["http_filters"].pop(1)) as stack:
            assert "no holder" in self.examine(stack)["filter"]

    def test_an_unreachable_sidecar_cluster_is_named(self, tmp_path, shop):
        class Misrouted(Split):
            def wait_for_filter(self):
                pass

        def rename(_, manager):
            settings = manager["http_filters"][0]["typed_config"]["config"]["configuration"]
            settings["value"] = json.dumps({**json.loads(settings["value"]), "cluster": "misspelt"})

        with Misrouted(tmp_path, {"upstreams": {"small": {"url": shop.small.url}}}, edit=rename) as stack:
            failed = self.examine(stack, "--sidecar", stack.sidecar_url)
            assert "cluster to the sidecar" in failed["filter"] and "none polls" in failed["proxies"]
