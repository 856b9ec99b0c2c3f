"""Plans, reply templates, and mistakes in their part of the config."""

import threading

import pytest
from harness import Up, Upstream, chat, signalbox, write_files
from scripted import APIS, Talk

MARKUP = "<b>{{ 7 * 7 }}</b> ${order.id}"


def tool(name, url, kind="string", **more):
    schema = {"type": "object", "properties": {"id": {"type": kind}}, "required": ["id"]}
    http = {"method": "POST" if name == "write" else "GET", "url": f"{url}/{name}/{{id}}"}
    return {"name": name, "summary": name, "parameters": schema, "idempotent": name != "write", "http": http, **more}


def step(name, tool="read", id="1", **more):
    return {"id": name, "tool": tool, "arguments": {"id": id}, **more}


def files(url):
    golden = [{"arguments": {"id": "1"}, "data": {"owner": 5}}]
    tools = [tool("read", url, tests=golden), tool("count", url, "integer", tests=[{"data": {"n": 1}}])]
    tools += [tool("write", url, tests=golden), tool("quick", url, timeout_ms=2_000)]
    return {f"tools/{it['name']}.yaml": it for it in tools}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Upstream("shop") as shop:
        route = {
            "intent": "owner",
            "plan": [step("order", id="${input.order}"), step("who", "count", "${order.owner}")],
            "reply": "Order {{ order }} is for {{ data.who.name }}.",
            "failure_reply": "No luck: {{ steps.order.status }}, {{ steps.who.status }}.",
            "channels": {"web": "<p>{{ data.who.name }}</p>", "voice": "It is for customer {{ data.order.owner }}."},
            "reply_data": {"owner": "data.order.owner", "name": "data.who.name"},
        }
        config = {
            "upstreams": {"model": {"url": shop.url}},
            "identity": {"tenant": {"header": "x-tenant"}},
            "tenants": {"acme": {"upstreams": ["*"], "tools": ["*"]}, "tiny": {"tools": ["read"]}},
            "tools": {"sources": ["tools/"]},
            "intents": {"rules": {"owner": r"^whose is (?<order>\w+)$"}},
            "routes": [route],
        }
        with Up(tmp_path_factory.mktemp("plans"), config, files(shop.url)) as stack:
            yield stack, shop


@pytest.fixture
def stack(started):
    return started[0]


@pytest.fixture
def shop(started):
    def script(call):
        call.reply({"owner": 5, "name": MARKUP}, 404 if call.received.path.endswith("missing") else 200)

    started[1].reset()
    started[1].script = script
    return started[1]


def paths(shop):
    return [received.path for received in shop.requests]


def run(stack, *steps, tenant="acme", **fields):
    return stack.api("/v1/plans", {"steps": list(steps), **fields}, {"x-signalbox-tenant": tenant})


def statuses(reply):
    return reply.json["status"], [it["status"] for it in reply.json["steps"].values()]


def test_references_keep_their_type_and_what_they_bring_stays_text(stack, shop):
    steps = [step("c", id="${b.name}-${input.n.0}"), step("b", "count", "${a.owner}"), step("a")]
    assert statuses(run(stack, *steps, input={"n": [3]})) == ("ok", ["ok"] * 3)
    assert paths(shop)[:2] == ["/read/1", "/count/5"] and paths(shop)[2].endswith("%24%7Border.id%7D-3")


@pytest.mark.parametrize(
    ("bad", "tenant", "cause"),
    [
        (step("b", "raed"), "acme", "read"),
        (step("b", "count", 1), "tiny", "count"),
        (step("b", "count", "one"), "acme", "integer"),
        (step("b", id="${nope.id}"), "acme", "nope"),
        (step("b", id="${input.absent}"), "acme", "refers to nothing"),
        (step("b", needs=["b"]), "acme", "cycle"),
        (step("b", on_failure={"tool": "read"}), "acme", "id"),
        (step("a"), "acme", "unique"),
    ],
)
def test_a_plan_is_checked_whole_before_any_step_runs(stack, shop, bad, tenant, cause):
    reply = run(stack, step("a"), bad, tenant=tenant)
    assert reply.status == 400 and cause in reply.error and not shop.requests


def test_only_the_start_of_a_long_bad_name_is_looked_up_and_repeated(stack):
    long = "x" * 10_000
    reply = run(stack, step("a", long), step("b", needs=[long]), step(long + "y"))
    assert reply.status == 400 and reply.error.count("`" + "x" * 128 + "`") == 4


def test_steps_run_in_parallel_with_the_critical_path_first(stack, shop):
    first_wave = threading.Barrier(8, timeout=1.5)
    shop.script = lambda call: (len(shop.requests) <= 8 and first_wave.wait(), call.reply({}))
    steps = [step(f"s{n}", "quick", str(n)) for n in range(9)]
    assert run(stack, *steps, step("head", "quick", "head"), step("tail", needs=["head"])).json["status"] == "ok"
    assert "/quick/head" in paths(shop)[:8]


def test_each_step_has_a_failure_branch(stack, shop):
    rescued = run(stack, step("a", id="missing", on_failure={"tool": "count", "arguments": {"id": 2}}))
    assert statuses(rescued) == ("ok", ["ok"]) and rescued.json["steps"]["a"]["meta"] == {"fallback": "count"}
    optional = run(stack, step("a", id="missing", optional=True), step("b"))
    assert statuses(optional) == ("ok", ["not_found", "ok"])
    for first in [step("a", id="missing"), step("a", id="missing", optional=True)]:
        assert statuses(run(stack, first, step("b", "write", needs=["a"]))) == ("not_found", ["not_found", "skipped"])


def test_a_repeated_plan_writes_once(stack, shop):
    assert [run(stack, step("a", "write"), idempotency_key="k").json["status"] for _ in range(2)] == ["ok", "ok"]
    assert paths(shop) == ["/write/1"]


def test_a_dry_run_uses_golden_cases_and_calls_nothing(stack, shop):
    reply = run(stack, step("a", "write"), step("b", "count", "${a.owner}"), dry_run=True)
    assert reply.json["steps"]["b"] == {"status": "ok", "data": {"n": 1}} and not shop.requests
    assert "no golden case" in run(stack, step("a", "quick"), dry_run=True).json["steps"]["a"]["data"]["error"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_routes_plan_answers_from_a_template(stack, shop, api, stream):
    assert Talk(stack.url, api, stream, {"x-tenant": "acme"}).say("whose is 42").text == f"Order 42 is for {MARKUP}."
    assert paths(shop) == ["/read/42", "/count/5"]


def test_a_reply_has_variants_by_channel_and_data_beside_its_text(stack, shop):
    def ask(channel, order=42, tenant="acme"):
        return stack.post(chat(f"whose is {order}"), {"x-tenant": tenant, "signalbox-channel": channel})

    assert ask("Voice").text == "It is for customer 5."
    assert ask("web").text.startswith("<p>&lt;b&gt;{{ 7 * 7 }}")
    assert ask("mobile").text == f"Order 42 is for {MARKUP}."
    assert ask("web").json["signalbox"] == {"data": {"name": MARKUP, "owner": 5}}
    assert ask("web", "missing").text == "No luck: not_found, skipped."
    assert ask("web", tenant="tiny").status == 403


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ({"upstream": "model", "tools": ["raed"]}, "read"),
        ({"tools": "read"}, "needs `upstream` or `capability`"),
        ({"upstream": "own", "tools": "read"}, "needs a URL"),
        ({"upstream": "model", "fallback": {"upstream": "modle"}}, "model"),
        ({"upstream": "model", "checks": {"require_citation": True}}, "needs `knowledge`"),
        ({"upstream": "model", "checks": {"schema": {"type": "thing"}}}, "bad schema"),
        ({"upstream": "model", "loop": {"max_steps": 0}}, "from 1 to 100"),
        ({"upstream": "model", "memory": True}, "identity.user"),
        ({"capability": "billing"}, "billing"),
        ({"plan": [step("a", needs=["a"])]}, "cycle"),
        ({"plan": [step("a")], "tools": "read"}, "cannot go with"),
        ({"tool": "read", "reply_data": {"x": "data."}}, "syntax"),
    ],
)
def test_a_mistake_in_the_config_is_named_with_its_line(tmp_path, route, cause):
    upstreams = {"model": {"url": "http://127.0.0.1:1"}, "own": {}}
    config = {"upstreams": upstreams, "tools": {"sources": ["tools/"]}, "routes": [route]}
    write_files(tmp_path, {"signalbox.yaml": config, **files("http://127.0.0.1:1")})
    checked = signalbox("check", "-c", "signalbox.yaml", cwd=tmp_path)
    assert checked.returncode == 1 and "signalbox.yaml:" in checked.stderr and cause in checked.stderr
