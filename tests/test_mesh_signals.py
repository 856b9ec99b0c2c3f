"""What operators see of one loaded stack: records, Prometheus, Jaeger and the console."""

import json
import math
import os
import re
import shutil
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
import yaml
from harness import ROOT, TOKEN, Split, Upstream, chat, free_port, request, wait_for, write_files
from harness.upstream import answer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect, sync_playwright
from shop import REFUND_PASSAGE, REFUND_QUESTION, long_chat

ORDER_QUESTION = "Where is my order 20270001?"
MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture(scope="module")
def collector():
    with Upstream("collector") as collector:
        collector.script = lambda call: call.reply(b"", headers={"content-type": "application/x-protobuf"})
        yield collector


@pytest.fixture(scope="module")
def stack(tmp_path_factory, servers, collector):
    def trace(_, manager):
        uri = {"uri": collector.url + "/v1/traces", "cluster": "signalbox_upstream_collector", "timeout": "5s"}
        tracer = {"@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig", "service_name": "envoy"}
        provider = {
            "name": "envoy.tracers.opentelemetry",
            "typed_config": {**tracer, "http_service": {"http_uri": uri}},
        }
        manager["tracing"] = {"provider": provider, "spawn_upstream_span": True}

    folder, config, files = tmp_path_factory.mktemp("signals"), servers.config(), servers.files()
    config["upstreams"]["collector"] = {"url": collector.url}
    config["agents"] = {
        "members": {"small": {"capabilities": ["fast"], "max_concurrent": 1}},
        "queue": {"max_wait_ms": 20},
    }
    config["routes"][:0] = [
        {"headers": {"x-case": "agent"}, "capability": "fast"},
        {"headers": {"x-case": "checked"}, "upstream": "large", "checks": {"banned_terms": ["large"]}},
    ]
    order = files["tools/get_order.yaml"]
    files["tools/cached.yaml"] = {**order, "name": "cached", "cache": {"ttl_s": 60}}
    files["tools/flaky.yaml"] = {**order, "name": "flaky", "breaker": {"failures": 1, "cooldown_ms": 1}}
    files["docs/markup.txt"] = f"A refund is never paid in markup such as {MARKUP} or in vouchers."
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "SIGNALBOX_DECISION_LOG": str(folder / "decisions.jsonl")}
    with Split(folder, config, files, env, mode="pair", edit=trace) as stack:
        yield stack


def record_of(stack, body, headers=None):
    # Envoy keeps whether it traces in this digit, where 9 is yes.
    request_id = re.sub("(?<=^.{14}).", "9", str(uuid.uuid4()))
    reply = stack.post(body, {"x-request-id": request_id, **(headers or {})})
    (record,) = wait_for(lambda: stack.api(f"/v1/decisions?request_id={request_id}").json["decisions"])
    return reply, record


class TestDecisionRecords:
    def test_one_is_logged_with_the_chunks_and_their_version_and_no_text(self, stack, shop):
        reply, record = record_of(stack, chat(REFUND_QUESTION + " Ask Quillfeather."), {"x-case": "lenient"})
        assert ",".join(record["chunks"]) == reply.headers["x-signalbox-sources"]
        assert record["kb_version"] == reply.headers["x-signalbox-kb-version"]
        assert (record["intent"], record["fault"], record["usage"]["output"]) == ("refund", None, 7)
        log = stack.folder / "decisions.jsonl"
        wait_for(lambda: record["request_id"] in log.read_text())
        assert [json.loads(line) for line in log.read_text().splitlines()].count(record) == 1
        assert "Quillfeather" not in log.read_text() and REFUND_PASSAGE not in log.read_text()

    @pytest.mark.parametrize(
        ("fault", "body", "case"),
        [
            ("client", b"{", ""),
            ("model", chat("Fix this Rust code"), ""),
            ("tool", chat(ORDER_QUESTION), ""),
            ("retrieval", chat("zebra xylophone quasar"), "tight"),
        ],
    )
    def test_it_names_who_was_at_fault(self, stack, shop, fault, body, case):
        shop.large.script = lambda call: call.reply({}, 500)
        shop.orders.script = lambda call: call.reply({}, 404)
        assert record_of(stack, body, {"x-case": case})[1]["fault"] == fault


def test_promtool_passes_the_alerts_own_tests():
    subprocess.run(["promtool", "test", "rules", "alerts.test.yaml"], cwd=ROOT / "envoy", check=True)


def load(stack, shop):
    """A little of everything, good and bad."""
    shop.orders.script = lambda call: call.reply({"status": "shipped"}, 503 if "/9" in call.received.path else 200)
    chats = [chat(REFUND_QUESTION), chat(ORDER_QUESTION), chat("hi", stream=True), chat(*long_chat(60)), b"{"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(stack.post, chats * 4))
    stack.post(chat("zebra xylophone quasar"), {"x-case": "tight"})
    # No passage fits beside this reserve.
    assert stack.post(chat(REFUND_QUESTION, max_tokens=540), {"x-case": "tight"}).headers["x-signalbox-degraded"]
    for tool, order in [("cached", "1"), ("flaky", "9")]:
        stack.api(f"/v1/tools/{tool}/call", {"arguments": {"order_id": order}})
    stack.post(chat("hi"), {"x-case": "checked"})

    def ask_while_the_agent_is_full(call):
        shop.small.script = None
        stack.post(chat("hi"), {"x-case": "agent"})
        answer(call)

    shop.small.script = ask_while_the_agent_is_full
    stack.post(chat("hi"), {"x-case": "agent"})


def test_prometheus_has_data_for_every_query_of_the_dashboard_and_the_alerts(stack, shop, tmp_path):
    def values(query):
        reply = request(f"http://{address}/api/v1/query?" + urlencode({"query": query}))
        results = reply.json["data"]["result"] if reply.status == 200 else []
        return [value for it in results if not math.isnan(value := float(it["value"][1]))]

    def without_data():
        load(stack, shop)
        return [query for query in queries if not values(query)]

    panels = json.loads((ROOT / "envoy/dashboard.json").read_text())["panels"]
    queries = [it["expr"].replace("$__rate_interval", "1m") for panel in panels for it in panel.get("targets", [])]
    (group,) = yaml.safe_load((ROOT / "envoy/alerts.yaml").read_text())["groups"]
    queries += {name for rule in group["rules"] for name in re.findall(r"signalbox_\w+", rule["expr"])}
    address, target = f"127.0.0.1:{free_port()}", {"targets": [f"127.0.0.1:{stack.sidecar_port}"]}
    job = {"job_name": "signalbox", "scrape_interval": "1s", "static_configs": [target]}
    write_files(
        tmp_path, {"prometheus.yml": {"scrape_configs": [job], "rule_files": [str(ROOT / "envoy/alerts.yaml")]}}
    )
    options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = stack.spawn("prometheus", *options, f"--web.listen-address={address}", "--log.level=warn")
    wait_for(lambda: values("up == 1"), 60)
    deadline = time.monotonic() + 30
    while (missing := without_data()) and time.monotonic() < deadline:
        time.sleep(0.5)
    prometheus.kill()
    assert len(queries) > 30 and missing == []


def zipkin_span(service, name, trace, own, parent, start=None, end=None):
    start = start or time.time_ns()
    times = {"timestamp": start // 1000, "duration": max(1, ((end or start) - start) // 1000)}
    span = {"traceId": trace, "id": own, "name": name, "localEndpoint": {"serviceName": service}, **times}
    return {**span, "parentId": parent} if parent else span


def exported(collector):
    """The spans that came by OTLP, in the format that conda-forge's Jaeger, which predates OTLP, can take."""
    for received in list(collector.requests):
        for batch in ExportTraceServiceRequest.FromString(received.body).resource_spans:
            (service,) = (it.value.string_value for it in batch.resource.attributes if it.key == "service.name")
            for it in (span for scope in batch.scope_spans for span in scope.spans):
                ids = it.trace_id.hex(), it.span_id.hex(), it.parent_span_id.hex()
                yield zipkin_span(service, it.name, *ids, it.start_time_unix_nano, it.end_time_unix_nano)


def start_jaeger(stack):
    servers = ["admin.http", "collector.grpc-server", "collector.http-server", "collector.zipkin", "http-server"]
    flags = [f"{name}.host-port" for name in [*servers, "query.grpc-server", "query.http-server"]]
    flags += [f"processor.{name}.server-host-port" for name in ["jaeger-binary", "jaeger-compact", "zipkin-compact"]]
    addresses = {flag: f"127.0.0.1:{free_port()}" for flag in flags}
    addresses["reporter.grpc.host-port"] = addresses["collector.grpc-server.host-port"]
    stack.env["JAEGER_DISABLED"] = "true"
    stack.spawn("jaeger-all-in-one", "--log-level=error", *(f"--{flag}={it}" for flag, it in addresses.items()))
    return ("http://" + addresses[f"{name}.host-port"] for name in ["collector.zipkin", "query.http-server"])


@pytest.mark.conda
def test_jaeger_shows_one_trace_across_envoy_callout_search_tool_and_model(stack, shop, collector):
    def traced(service, reply):
        """A back end that starts a span under the context that it is sent."""

        def script(call):
            _, trace, parent, _ = call.received.headers["traceparent"].split("-")
            own_spans.append(zipkin_span(service, "serve", trace, os.urandom(8).hex(), parent))
            reply(call)

        return script

    intake, query = start_jaeger(stack)
    trace, root = os.urandom(16).hex(), os.urandom(8).hex()
    own_spans = [zipkin_span("client", "help", trace, root, None)]
    shop.large.script, shop.orders.script = traced("model", answer), traced("orders", shop.orders.script)
    for question in [REFUND_QUESTION, ORDER_QUESTION]:
        _, record = record_of(stack, chat(question), {"traceparent": f"00-{trace}-{root}-01"})
        assert (record["trace_id"], record["status"]) == (trace, 200)

    # Envoy has two for the model's call and one for the tool's, and the sidecar two for each.
    wait_for(lambda: sum(span["traceId"] == trace for span in exported(collector)) >= 7)
    spans = [span for span in [*own_spans, *exported(collector)] if span["traceId"] == trace]
    assert not any("/v1/filter/bundle" in span["name"] for span in exported(collector)), "polls are not traced"
    wait_for(lambda: request(intake + "/api/v2/spans", json.dumps(spans).encode()).status == 202)

    def stored():
        traces = request(f"{query}/api/traces/{trace}").json["data"]
        return traces and len(traces[0]["spans"]) == len(spans) and traces[0]

    found = wait_for(stored)
    by_id = {span["spanID"]: span for span in found["spans"]}

    def path(span):
        service = found["processes"][span["processID"]]["serviceName"]
        step = span["operationName"] if service == "signalbox" else service
        return "".join(path(by_id[parent["spanID"]]) + " > " for parent in span["references"]) + step

    callout = "client > POST /v1/filter/decide"
    leaves = {
        "client > envoy > envoy > model",
        *(f"{callout} > {it}" for it in ["retrieval", "execute_tool", "orders"]),
    }
    assert leaves <= set(map(path, found["spans"]))
    assert all(path(span).startswith("client") for span in found["spans"])
    assert not any(b"refund take" in it.body or b"20270001" in it.body for it in collector.requests)


def test_the_console_explains_a_message_and_calls_nothing_unless_asked(stack, shop):
    def ask(text):
        page.get_by_label("Message").fill(text)
        page.get_by_label("Message").press("Enter")

    with sync_playwright() as playwright:
        page, errors, urls = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), [], []
        expect.set_options(timeout=20_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda it: urls.append(it.url))
        page.goto(stack.sidecar_url)
        expect(page.get_by_role("alert")).to_contain_text("Enter the token")
        page.get_by_label("Token").fill(TOKEN)
        expect(page.locator("#knowledge")).to_contain_text(re.compile("handbook.*4 chunks.*serving"))
        expect(page.locator("#health")).to_contain_text(re.compile("get_order.*up"))
        expect(page.get_by_role("alert")).to_be_hidden()

        ask("How long does a chargeback take?")
        expect(page.locator("#rewrite")).to_contain_text("refund")
        expect(page.locator("#intent tr").first).to_contain_text(re.compile(r"refund.*\d%"))
        expect(page.locator("#route")).to_contain_text("large")
        expect(page.locator("#passages")).to_contain_text(
            re.compile(rf"BM25 \d\.\d\d · cosine 0\.\d\dRefunds\s{REFUND_PASSAGE}")
        )
        expect(page.locator("#budget")).to_contain_text("of 100,000")
        assert page.locator("#budget .bar span").nth(1).bounding_box()["width"] > 5
        ask("Is my refund paid in markup or vouchers?")
        expect(page.locator("#passages")).to_contain_text(MARKUP)

        ask(ORDER_QUESTION)
        expect(page.locator("#tools")).to_contain_text(re.compile("get_order.*20270001.*not called"))
        assert not shop.orders.requests
        page.get_by_label("Really call").check()
        ask(ORDER_QUESTION)
        expect(page.locator("#tools")).to_contain_text("Order 20270001 is shipped.")
    assert not errors and not shop.small.requests and not shop.large.requests
    assert all(url.startswith(stack.sidecar_url) for url in urls)
