"""Tools through the HTTP API, MCP, the command line and Envoy. The executor's own rules are tested in its crate."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest
import yaml
from harness import ROOT, TOKEN, Split, Up, Upstream, chat, free_port, request, signalbox, wait_for, write_files
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

MCP_SHOP = [sys.executable, str(Path(__file__).with_name("mcp_shop.py"))]
SPEC = ROOT / "sidecar/tools/tests/tools/shop.openapi.yaml"
ANN = {"x-signalbox-tenant": "acme", "x-signalbox-user": "ann"}
BOB = {"x-signalbox-tenant": "globex", "x-signalbox-user": "bob"}


class Sidecar(Split):
    def start(self):
        self.start_sidecar()

    def call(self, tool, arguments, headers=None, **fields):
        reply = self.api(f"/v1/tools/{tool}/call", {"arguments": arguments, **fields}, headers)
        assert reply.status == 200, reply.body
        return reply.json


def config(tools=None, **sections):
    tools = {"sources": ["tools"], "audit": {"path": "audit.jsonl"}, **(tools or {})}
    return {"upstreams": {"model": {"url": "builtin"}}, "tools": tools, **sections}


def descriptors(url):
    order = {
        "parameters": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
        "bind": {"customer": "user"},
        "tests": [{"user": "ann", "arguments": {"id": "7"}, "data": {"path": "/ann/7"}}],
    }
    read = {"name": "get_order", "summary": "Look up where an order is", "idempotent": True}
    write = {"name": "refund", "summary": "Give a customer their money back"}
    return {
        "tools/get_order.yaml": {**read, **order, "http": {"url": url + "/{customer}/{id}"}},
        "tools/refund.yaml": {**write, **order, "http": {"method": "POST", "url": url + "/{customer}/{id}"}},
    }


@pytest.fixture(scope="module")
def backend():
    with Upstream() as server:
        server.script = lambda call: call.reply({"path": call.received.path, "number": len(server.requests)})
        yield server


@pytest.fixture(scope="module")
def shop(tmp_path_factory, backend):
    sections = {
        "identity": {"tenant": {"header": "x-org"}},
        "tenants": {"acme": {"tools": ["*"], "knowledge": ["faq"]}, "globex": {"tools": ["get_order"]}},
        "knowledge": {"faq": {"sources": [{"path": "docs", "shared": True}]}},
    }
    files = {**descriptors(backend.url), "docs/returns.md": "# Returns\n\nA refund takes five working days."}
    with Sidecar(tmp_path_factory.mktemp("shop"), config(**sections), files) as sidecar:
        yield sidecar


def run(folder, *arguments, code=0):
    done = signalbox(*arguments[:2], "--json", *arguments[2:], cwd=folder)
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_call_runs_as_the_named_caller(shop, backend):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    outcome = shop.call("get_order", {"id": "a/b?c"}, {**ANN, **trace})
    assert (outcome["status"], outcome["data"]["path"]) == ("ok", "/ann/a%2Fb%3Fc")
    assert "a" * 32 in backend.last.headers["traceparent"]
    wait_for(lambda: "a" * 32 in (shop.folder / "audit.jsonl").read_text())
    assert shop.metric("signalbox_tool_calls_total", tool="get_order", status="ok") >= 1

    assert shop.call("get_order", {"id": "1", "customer": "ann"}, BOB)["status"] == "invalid_arguments"
    assert shop.call("refund", {"id": "1"}, BOB)["status"] == "denied"
    assert shop.call("refunds", {}, ANN)["status"] == "unknown_tool"
    assert shop.api("/v1/tools/refund/call", b"{", ANN).status == 400
    assert request(shop.sidecar_url + "/v1/tools/refund/call", {}, ANN).status == 401


def test_an_idempotency_key_works_in_the_body_and_as_a_header(shop):
    first = shop.call("refund", {"id": "1"}, ANN, idempotency_key="k")
    repeat = shop.call("refund", {"id": "1"}, {**ANN, "idempotency-key": "k"})
    assert (repeat["data"], repeat["meta"]["replayed"]) == (first["data"], True)


def test_selection_offers_only_granted_tools(shop):
    def names(headers, **body):
        return [tool["name"] for tool in shop.api("/v1/tools/select", body, headers).json["tools"]]

    assert names(ANN, query="I want to be reimbursed", k=1) == ["refund"]
    assert names(BOB, query="I want to be reimbursed") == ["get_order"]
    assert [tool["name"] for tool in shop.api("/v1/tools", headers=BOB).json["tools"]] == ["get_order"]


@pytest.mark.parametrize("handshake", ["auto", "legacy"])
def test_the_official_mcp_client_lists_and_calls_tools(shop, handshake):
    async def session(caller, *calls):
        async with httpx2.AsyncClient(headers={"authorization": f"Bearer {TOKEN}", **caller}) as http:
            transport = streamable_http_client(shop.sidecar_url + "/mcp", http_client=http)
            async with Client(transport, mode=handshake) as client:
                tools = {tool.name: tool for tool in (await client.list_tools()).tools}
                return tools, [await client.call_tool(name, arguments, meta=meta) for name, arguments, meta in calls]

    search = ("search_faq", {"query": "how long does a refund take"}, None)
    refund = ("refund", {"id": "2"}, {"idempotency_key": handshake})
    calls = [("get_order", {"id": "2"}, None), ("get_order", {"id": 2}, None), search, refund, refund]
    tools, (order, invalid, found, first, repeat) = asyncio.run(session(ANN, *calls))
    assert list(tools) == ["get_order", "refund", "search_faq"]
    assert list(tools["refund"].input_schema["properties"]) == ["id"]
    assert tools["get_order"].annotations.read_only_hint and not tools["refund"].annotations.read_only_hint
    assert not order.is_error and json.loads(order.content[0].text)["data"]["path"] == "/ann/2"
    assert invalid.is_error and invalid.structured_content["status"] == "invalid_arguments"
    assert "five working days" in found.structured_content["data"]["hits"][0]["text"]
    assert not first.is_error and first.structured_content == repeat.structured_content

    tools, refusals = asyncio.run(session(BOB, search, refund))
    assert list(tools) == ["get_order"] and all(refusal.is_error for refusal in refusals)
    assert request(shop.sidecar_url + "/mcp", {}).status == 401


@pytest.fixture
def mcp_url():
    port = free_port()
    with subprocess.Popen([*MCP_SHOP, str(port)]) as server:
        try:
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None, 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def test_an_sdk_server_is_imported_called_and_watched_over_http(tmp_path, mcp_url):
    write_files(tmp_path, {"signalbox.yaml": config()})
    assert [tool["name"] for tool in run(tmp_path, "tool", "import", "--mcp", mcp_url)["imported"]] == ["price", "add"]
    assert run(tmp_path, "tool", "call", "price", '{"sku": "tea", "count": 2}')["data"] == {"total": 5}
    refused = run(tmp_path, "tool", "call", "price", '{"sku": "gin"}', code=1)
    assert refused["status"] == "rejected" and "no such product" in refused["data"]["details"]
    assert [drift["changes"] for drift in run(tmp_path, "tool", "drift")] == [[], []]

    path = tmp_path / "tools/price.yaml"
    path.write_text(path.read_text().replace("count", "amount"))
    assert run(tmp_path, "tool", "drift", code=1)[1]["changes"] == ["`amount` is not known to the service"]
    with Sidecar(tmp_path, config({"drift_interval_s": 1})) as sidecar:
        wait_for(lambda: sidecar.metric("signalbox_tool_drift", tool="price") == 1)
        assert sidecar.call("add", {"sku": "crash"})["status"] == "outcome_unknown"
        assert sidecar.call("price", {"sku": "tea"})["status"] == "unavailable"


def test_each_tenant_has_its_own_sdk_server_which_is_restarted_when_it_breaks(tmp_path):
    run(tmp_path, "tool", "import", "--", *MCP_SHOP)
    path = tmp_path / "tools/add.yaml"
    write_files(tmp_path, {path: {**yaml.safe_load(path.read_text()), "timeout_ms": 30000}})
    with Sidecar(tmp_path, config()) as sidecar:
        for sku, caller, basket in [("a", ANN, ["a"]), ("b", BOB, ["b"]), ("c", ANN, ["a", "c"])]:
            assert sidecar.call("add", {"sku": sku}, caller)["data"] == {"basket": basket}
        assert sidecar.call("add", {"sku": "hang"}, BOB, timeout_ms=300)["status"] == "outcome_unknown"
        assert sidecar.call("add", {"sku": "crash"}, ANN)["status"] == "outcome_unknown"
        assert sidecar.call("add", {"sku": "d"}, ANN)["data"] == {"basket": ["d"]}


def test_a_descriptor_that_is_written_during_the_first_build_is_not_missed(tmp_path, backend):
    files = {**descriptors(backend.url), "docs/a.md": "One fact."}

    def embed_after_an_edit(call):
        if not (tmp_path / "tools/new.yaml").exists():
            time.sleep(0.1)  # Files' times are coarser than the clock.
            write_files(tmp_path, {"tools/new.yaml": {**files["tools/get_order.yaml"], "name": "new"}})
        call.reply({"data": [{"index": 0, "embedding": [1.0, 0.0]}]})

    with Upstream("embedder") as embedder:
        embedder.script = embed_after_an_edit
        knowledge = {"docs": {"sources": ["docs"], "embedder": {"model": "m", "url": embedder.url}}}
        with Sidecar(tmp_path, {**config(), "knowledge": knowledge}, files) as sidecar:
            wait_for(lambda: sidecar.call("new", {"id": "1"}, ANN)["status"] == "ok")


def test_descriptors_reload_live_and_a_bad_edit_is_refused(tmp_path, backend):
    files = descriptors(backend.url)
    with Sidecar(tmp_path, config(), files) as sidecar:
        write_files(tmp_path, {"tools/new.yaml": {**files["tools/get_order.yaml"], "name": "new"}})
        wait_for(lambda: sidecar.call("new", {"id": "1"}, ANN)["status"] == "ok")
        write_files(tmp_path, {"tools/new.yaml": "name: new\nsummary: Slow\ntimeout_ms: 60000\n"})
        wait_for(lambda: "new.yaml:3: `timeout_ms` is 60000" in sidecar.log)
        assert sidecar.call("new", {"id": "1"}, ANN)["status"] == "ok"
    refused = signalbox("serve", "--listen", "127.0.0.1:0", cwd=tmp_path)
    assert refused.returncode == 1 and "new.yaml:3" in refused.stderr


def test_an_openapi_file_becomes_working_tools(tmp_path, backend):
    write_files(tmp_path, {"signalbox.yaml": config(), "api/shop.yaml": SPEC.read_text()})
    arguments = ["tool", "import", "api/shop.yaml", "--server", backend.url]
    assert len(run(tmp_path, *arguments)["imported"]) == 6
    assert "exists, so nothing was written" in signalbox(*arguments, cwd=tmp_path).stderr
    order = {"customer": {"address": {"zip": "0150"}}, "kit": {"parts": [{"parts": [{"sku": "x"}]}]}}
    run(tmp_path, "tool", "call", "createOrder", json.dumps(order))
    assert backend.last.json == order
    run(tmp_path, "tool", "call", "get_orders_id", '{"id": "a/b?c", "tags": ["y"]}')
    assert backend.last.path == "/orders/a%2Fb%3Fc?tags=y"
    assert [drift["changes"] for drift in run(tmp_path, "tool", "drift")] == [[]] * 6


def test_the_commands_list_test_advise_check_and_evaluate(tmp_path, backend):
    queries = "text;tools\r\nwhere is my parcel;get_order\r\nreimburse me;refund\r\nreimburse me;get_order\r\n"
    write_files(tmp_path, {"signalbox.yaml": config(), **descriptors(backend.url), "queries.csv": queries})
    listing = run(tmp_path, "tool", "list")
    assert [(tool["name"], tool["writes"]) for tool in listing["tools"]] == [("get_order", False), ("refund", True)]
    assert [case["verdict"] for case in run(tmp_path, "tool", "test")] == ["passed", "skipped"]
    assert backend.last.method == "GET"
    assert [case["verdict"] for case in run(tmp_path, "tool", "test", "refund", "--allow-writes")] == ["passed"]
    assert [(each["tool"], each["calls"]) for each in run(tmp_path, "tool", "advise")] == [
        ("get_order", 1),
        ("refund", 1),
    ]
    assert run(tmp_path, "eval", "tools", "queries.csv", "-k", "1")["recall"] == pytest.approx(2 / 3)
    checked = signalbox("check", cwd=tmp_path).stdout
    assert "`refund`: add `when_to_use`" in checked and f"{listing['tokens']} tokens" in checked


def test_the_helpdesk_keeps_customers_apart():
    helpdesk = ROOT / "examples/helpdesk"
    assert {case["verdict"] for case in run(helpdesk, "tool", "test", "--allow-writes")} == {"passed"}
    for tool in ["get_order", "issue_refund"]:
        call = ["tool", "call", tool, '{"order_id": "20270001"}']
        assert run(helpdesk, *call, "--user", "ann")["data"]["status"] in ("shipped", "refunded")
        assert run(helpdesk, *call, "--user", "bob")["data"] == {"status": "not among this customer's orders"}
        assert run(helpdesk, *call, code=1)["status"] == "denied"


def test_selection_never_removes_a_clients_own_tool(tmp_path, backend):
    many = {
        f"tools/{n}.yaml": {"name": f"report_{n}", "summary": f"Sales report {n}", "http": {"url": backend.url}}
        for n in range(40)
    }
    own = {"type": "function", "function": {"name": "paint", "description": "Paint a wall", "parameters": {}}}
    choice = {"type": "function", "function": {"name": "paint"}}
    with Upstream() as model:
        route = {"upstream": "model", "tools": [tool["name"] for tool in many.values()]}
        sections = {"upstreams": {"model": {"url": model.url}}, "routes": [route]}
        with Up(tmp_path, config(**sections), many) as stack:
            assert stack.post(chat("How were sales in March?", tools=[own], tool_choice=choice)).status == 200
        assert own in model.last.json["tools"] and model.last.json["tool_choice"] == choice
        assert len(model.last.json["tools"]) == 1 + 12
