"""The tool loop, through real Envoy and the official clients."""

import gzip
import hashlib
import itertools
import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack

import anthropic
import openai
import pytest
from harness import SMOL, Up, Upstream, chat, request, user, wait_for
from harness.upstream import delta
from scripted import APIS, READ, WRITTEN, Model, Says, Talk, calls

API_ERRORS = (openai.APIError, anthropic.APIError)
APPROVED = {"approved": True}
SORRY = "Sorry, please try later."
NUMBERS = itertools.count(10_000_000)


def tool(name, url, method="GET", parameter="order_id", **more):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    http = {"method": method, "url": f"{url}/{name}/{{{parameter}}}"}
    return {"name": name, "summary": name, "parameters": schema, "idempotent": method == "GET", "http": http, **more}


def order(number="1"):
    return "get_order", {"order_id": number}


class World(ExitStack):
    def __init__(self, folder, mode):
        super().__init__()
        self.large, self.backup, self.masked = (
            self.enter_context(Model(name)) for name in ["large", "backup", "masked"]
        )
        self.shop = self.enter_context(Upstream("shop"))
        cases = {
            "fallback": {"tools": "get_order", "fallback": {"upstream": "backup", "reply": SORRY}},
            "writes": {"tools": ["get_order", "add_note"], "fallback": {"reply": SORRY}},
            "limited": {"tools": "get_order", "loop": {"max_steps": 3, "timeout_ms": 1500, "keep_alive_ms": 100}},
            "frugal": {"tools": "get_order", "loop": {"max_tokens": 30}},
            "planning": {"tools": ["get_order", "get_customer", "issue_refund"], "planning": True},
            "checked": {"knowledge": "handbook", "checks": {"banned_terms": ["guarantee", "保证"], "require_citation": True, "require_confidence": True, "escalate": "backup"}},
            "typed": {"checks": {"schema": {"type": "object", "required": ["ok"]}, "retries": 0}},
            "cached": {"knowledge": "handbook", "cache": {"ttl_s": 600}},
            "cached-calls": {"tools": "get_order", "cache": {"ttl_s": 600}},
            "screened": {"checks": {"banned_terms": ["guarantee"], "retries": 0}},
            "memory": {"memory": True},
            "masked": {"upstream": "masked", "tools": "get_customer"},
            "builtin": {"upstream": "builtin", "tools": "get_order", "knowledge": "handbook"},
        }  # fmt: skip
        everything = {"upstreams": ["*"], "tools": ["*"], "knowledge": ["*"]}
        self.config = {
            "upstreams": {
                "large": {"url": self.large.url},
                "backup": {"url": self.backup.url, "model": "backup-1", "api_key": {"env": "BACKUP_KEY"}},
                "masked": {"url": self.masked.url, "mask": "all", "tokenizer": SMOL, "context_window": 700},
                "builtin": {"url": "builtin"},
            },
            "identity": {"tenant": {"header": "x-tenant"}, "user": {"header": "x-user"}},
            "tenants": {"acme": everything, "globex": everything, "tiny": {"upstreams": ["large"], "tools": ["get_order"]}, "metered": {**everything, "limits": {"tokens_per_minute": 40}}},
            "knowledge": {"handbook": {"sources": [{"path": "docs/", "shared": True}]}},
            "tools": {"sources": ["tools/"]},
            "intents": {"rules": {"refund": r"(?i)^refund", "order": r"^about order (?<order_id>\d+)"}},
            "memory": {"recent_turns": 1, "recalled_turns": 1},
            "routes": [
                *({"name": name, "headers": {"x-case": name}, "upstream": "large", **route} for name, route in cases.items()),
                {"intent": "refund", "upstream": "large", "tools": ["get_order", "issue_refund"]},
                {"upstream": "large"},
            ],
        }  # fmt: skip
        files = {
            "docs/refunds.md": "# Refunds\n\nA refund takes 5 to 7 working days to reach your card.\n",
            "tools/get_order.yaml": tool("get_order", self.shop.url),
            "tools/get_customer.yaml": tool("get_customer", self.shop.url, parameter="email"),
            "tools/issue_refund.yaml": tool("issue_refund", self.shop.url, "POST"),
            "tools/add_note.yaml": tool("add_note", self.shop.url, "POST", confirm=False),
        }
        self.stack = self.enter_context(Up(folder, self.config, files, {"BACKUP_KEY": "backup-key"}, mode))

    def reset(self):
        for model in [self.large, self.backup, self.masked]:
            model.plays(model.name)
        self.shop.reset()
        self.shop.script = lambda call: call.reply({"path": call.received.path, "email": "ann@example.com"})

    @property
    def shop_paths(self):
        return [received.path for received in self.shop.requests]

    def post(self, case, body, **who):
        return self.stack.post(body, headers(case, **who))


def headers(case=None, tenant="acme", user="ann", **more):
    return {
        "x-tenant": tenant,
        "x-user": user,
        "x-case": case or "",
        **{k.replace("_", "-"): v for k, v in more.items()},
    }


@pytest.fixture(scope="module")
def started(tmp_path_factory, mode):
    with World(tmp_path_factory.mktemp("loop"), mode) as world:
        yield world


@pytest.fixture
def world(started):
    started.reset()
    return started


@pytest.fixture(params=[(api, stream) for api in APIS for stream in [False, True]], ids=str)
def talk(request, world):
    return lambda case=None, **options: Talk(world.stack.url, *request.param, headers(case), **options)


def fresh(text="refund my order"):
    """An identical request would count as a retry of an earlier test's."""
    return f"{text} {next(NUMBERS)}"


def test_independent_calls_run_in_parallel_and_usage_is_summed(world, talk):
    both_in_flight = threading.Barrier(2, timeout=5)
    world.shop.script = lambda call: (both_in_flight.wait(), call.reply({"path": call.received.path}))
    world.large.plays(calls(order("1"), order("2")), "Both |已发货。")
    heard = talk().say(fresh())
    assert (heard.text, heard.calls, heard.tokens) == ("Both 已发货。", [], (2 * READ, 2 * WRITTEN))
    assert [result["data"]["path"] for result in world.large.results] == ["/get_order/1", "/get_order/2"]
    assert sorted(world.large.tools) == ["get_order", "issue_refund"]
    assert world.large.last.headers["x-signalbox-intent"] == "refund"
    assert "x-signalbox-ticket" not in world.large.last.headers


def test_mistakes_go_back_to_the_model_which_repairs_them(world, talk):
    mistakes = [("get_ordr", {}), ("get_order", '{"order_id": "1'), ("get_order", {"order_id": 1})]
    world.large.plays(*map(calls, mistakes), calls(order()), "Shipped.")
    assert talk().say(fresh()).text == "Shipped."
    results = world.large.results
    assert [result["status"] for result in results] == ["unknown_tool", "invalid_arguments", "invalid_arguments", "ok"]
    assert "get_order" in results[0]["data"]["error"] and "order_id" in results[2]["data"]["error"]
    assert world.shop_paths == ["/get_order/1"]


def test_after_three_repairs_the_fallback_answers(world, talk):
    world.large.plays(calls(("nonsense", {})))
    assert talk("fallback").say(fresh()).text == "backup"
    assert len(world.large.requests) == 4
    world.backup.plays(calls(("nonsense", {})))
    assert talk("fallback").say(fresh()).text == SORRY


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_moves_to_the_fallback_with_its_own_key_and_model(world, talk, status):
    world.large.plays(status)
    assert talk("fallback").say(fresh()).text == "backup"
    sent = world.backup.last
    assert sent.json["model"] == "backup-1"
    assert [*sent.headers.get_all("authorization", []), *sent.headers.get_all("x-api-key", [])] in [["Bearer backup-key"], ["backup-key"]]  # fmt: skip


def test_grants_bind_the_fallback_and_the_tools(world):
    world.large.plays(503)
    assert world.post("fallback", chat("hi"), tenant="tiny").text == SORRY
    assert not world.backup.requests
    world.large.plays(calls(("issue_refund", {"order_id": "1"})), "No.")
    assert world.post(None, chat(fresh()), tenant="tiny").text == "No."
    assert (world.large.tools, world.large.results[0]["status"], world.shop_paths) == (
        ["get_order"],
        "unknown_tool",
        [],
    )


def test_an_upstreams_error_reaches_the_client_as_it_is(world):
    for status in [400, 429]:
        world.large.plays(status)
        reply = world.post(None, chat(fresh(), stream=True))
        assert (reply.status, reply.error) == (status, f"scripted {status}")


@pytest.mark.parametrize("junk", [b"<html>", b"[]", b'{"choices": [7]}', b'data: {"choices": 7}\n\n', b"data: 7\n\n"])
def test_a_reply_that_is_not_of_the_api_is_an_outage(world, talk, junk):
    world.large.script = lambda call: call.reply(junk)
    assert talk("fallback").say(fresh()).text == "backup"


def test_client_and_server_tools_mix(world, talk):
    world.large.plays(
        calls(order("1"), text="One moment."), calls(order("2"), ("locate", {})), calls(("locate", {})), "Done."
    )
    client = talk(tools=["locate"])
    [(call, name, _)] = client.say(fresh()).calls
    assert name == "locate" and sorted(world.large.tools) == ["get_order", "issue_refund", "locate"]
    [(call, _, _)] = client.answer((call, {"data": "Paris"})).calls
    assert client.answer((call, {"data": "Lyon"})).text == "Done."
    seen = [result["data"] for result in world.large.results]
    assert [seen[0]["path"], seen[1]["path"], *seen[2:]] == ["/get_order/1", "/get_order/2", "Paris", "Lyon"]
    assert world.shop_paths == ["/get_order/1", "/get_order/2"]
    assert world.large.last.body.count(b"One moment.") == 1 and b"sbx_" not in world.large.last.body


def test_a_turn_with_only_the_clients_calls_goes_back_untouched(world, talk):
    world.large.plays(calls(order()), "Done.")
    client = talk(tools=["get_order"])
    assert client.say(fresh()).calls == [("call_0", *order())]
    assert client.answer(("call_0", "mine")).text == "Done."
    assert sorted(world.large.tools) == ["get_order", "issue_refund"] and not world.shop.requests


@pytest.mark.parametrize("api", APIS)
def test_the_first_token_arrives_before_the_model_has_finished(world, api):
    gate, pieces = threading.Event(), []
    world.large.plays(calls(order()), Says("It |has |shipped.", gate=gate))
    client = Talk(world.stack.url, api, True, headers())
    client.on_text = lambda piece: (pieces.append(piece), gate.set())
    assert client.say(fresh()).text == "It has shipped."
    assert pieces == ["It ", "has ", "shipped."]


def test_a_stream_that_is_split_inside_a_character_arrives_whole(world):
    end = b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}\r\n\r\ndata: [DONE]'
    world.large.script = lambda call: call.stream(bytes([byte]) for byte in delta("你好😀") + end)
    assert '"content":"你好😀"' in world.post(None, chat(fresh(), stream=True)).body.decode()


def test_a_stream_that_breaks_off_ends_in_an_error_and_not_in_another_answer(world):
    world.large.script = lambda call: call.stream([delta("Half")])
    with pytest.raises(openai.APIError, match="no whole stream"):
        Talk(world.stack.url, "chat", True, headers("fallback")).say("hi")
    assert not world.backup.requests


def test_a_stream_is_kept_alive_while_tools_run(world):
    world.shop.script = lambda call: (time.sleep(0.5), call.reply({}))
    world.large.plays(calls(order()), "Done.")
    assert world.post("limited", chat("hi", stream=True)).body.partition(b"Done.")[0].count(b": keep-alive") >= 2


def test_limits_on_steps_tokens_and_time_end_a_loop(world):
    for case, turns, limit in [("limited", 3, "steps"), ("frugal", 2, "tokens")]:
        world.large.plays(calls(order()))
        reply = world.post(case, chat("hi"))
        assert (reply.status, len(world.large.requests)) == (424, turns) and limit in reply.error
    world.large.script = lambda _: time.sleep(2.5)
    assert "limit of time" in world.post("limited", chat("hi")).error


def test_a_loop_that_fails_is_charged_for_its_turns(world):
    world.large.plays(calls(order()))
    assert world.post("limited", chat("hi"), tenant="metered").status == 424
    wait_for(lambda: world.post("typed", chat("hi", n=2), tenant="metered").status == 429)


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_work(world, stream):
    hung_up = threading.Event()
    world.large.script = lambda call: call.connection.recv(1) or hung_up.set()
    body = json.dumps(chat(fresh(), stream=stream)).encode()
    with socket.create_connection(("127.0.0.1", world.stack.port)) as client:
        client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nx-tenant: acme\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))  # fmt: skip
        wait_for(lambda: world.large.requests)
    assert hung_up.wait(4)
    wait_for(lambda: world.stack.metric("signalbox_loops_running") == 0)


def test_a_write_waits_for_confirmation_and_happens_once(world, talk):
    world.large.plays(calls(("issue_refund", {"order_id": "7"})), "Refunded.")
    client = talk()
    [(call, name, arguments)] = client.say(fresh()).calls
    assert (name, arguments) == ("signalbox_confirm", {"tool": "issue_refund", "arguments": {"order_id": "7"}})
    assert not world.shop.requests
    before = list(client.history)
    for _ in range(2):
        client.history = list(before)
        assert client.answer((call, APPROVED)).text == "Refunded."
    assert world.shop_paths == ["/issue_refund/7"] and world.large.results[0]["status"] == "ok"


def test_a_write_that_is_declined_or_confirmed_by_another_user_does_not_happen(world, talk):
    world.large.plays(calls(("issue_refund", {"order_id": "7"})), "Not refunded.")
    client = talk()
    [(call, _, _)] = client.say(fresh()).calls
    for who in [{"user": "bob"}, {"tenant": "globex"}]:
        other = Talk(world.stack.url, client.api, client.stream, headers(**who))
        other.history = list(client.history)
        with pytest.raises(API_ERRORS, match="nothing was run"):
            other.answer((call, APPROVED))
    assert client.answer((call, {"approved": False})).text == "Not refunded."
    assert world.large.results[0]["status"] == "declined" and not world.shop.requests


def test_after_a_write_no_client_retries(world, talk):
    world.large.plays(calls(("add_note", {"order_id": "7"})), 500)
    with pytest.raises(API_ERRORS, match="do not repeat"):
        talk("writes", retries=2).say(fresh())
    assert (len(world.large.requests), world.shop_paths) == (2, ["/add_note/7"])


def test_a_writes_key_derives_from_caller_request_and_arguments(world):
    body = chat(fresh())
    for who, number, writes in [({}, "1", 1), ({}, "1", 1), ({}, "2", 2), ({"user": "bob"}, "1", 3), ({"tenant": "globex"}, "1", 4), ({"idempotency_key": "again"}, "1", 5)]:  # fmt: skip
        world.large.plays(calls(("add_note", {"order_id": number})), "Noted.")
        assert (world.post("writes", body, **who).text, len(world.shop.requests)) == ("Noted.", writes)


def test_each_turn_is_masked_and_trimmed_and_tools_get_real_values(world):
    def script(call):
        placeholder = next(m for m in reversed(call.received.messages) if m["role"] == "user")["content"].split()[-1]
        world.masked.plays(calls(("get_customer", {"email": placeholder})))
        answer = world.masked.script
        world.masked.plays("Found.")
        answer(call)

    world.masked.script = script
    history = [
        message for n in range(60) for message in [user(f"Question {n}"), {"role": "assistant", "content": "Yes"}]
    ]
    reply = world.post("masked", chat(*history, "I am ann@example.com"))
    assert reply.text == "Found." and int(reply.headers["x-signalbox-trimmed"]) > 0
    assert world.shop_paths == ["/get_customer/ann%40example.com"]
    assert b"ann@" not in world.masked.last.body and b"Question 0" not in world.masked.last.body


def test_the_clients_bytes_survive_and_a_demanded_call_is_demanded_once(world):
    world.large.plays(calls(order()), "Done.")
    body = b'{"messages":[{"role":"user","content":"refund \\ud83d"}],"tool_choice":"required","x":[1.0,12345678901234567890]}'
    assert world.post(None, gzip.compress(body), content_encoding="gzip").text == "Done."
    assert [received.json["tool_choice"] for received in world.large.requests] == ["required", "auto"]
    assert b'"x":[1.0,12345678901234567890]' in world.large.last.body and b"\\ud83d" in world.large.last.body
    assert "`n` cannot be used" in world.post(None, chat("refund", n=2)).error


def test_responses_takes_a_bare_string(world):
    world.large.plays(calls(order()), "Done.")
    client = Talk(world.stack.url, "responses", False, headers()).client
    assert client.responses.create(model="asked", input="refund it").output_text == "Done."


def test_a_stored_response_is_continued_from_the_loops_last_turn(world):
    world.large.plays(calls(order(), text="Looking."), calls(("locate", {})), "Done.")
    client = Talk(world.stack.url, "responses", True, headers("fallback")).client
    with client.responses.stream(model="asked", input="hi", tools=[{"type": "function", "name": "locate"}]) as events:
        paused = events.get_final_response()
    result = {"type": "function_call_output", "call_id": paused.output[-1].call_id, "output": "Paris"}
    assert client.responses.create(model="asked", input=[result], previous_response_id=paused.id).output_text == "Done."
    sent = world.large.last.json
    assert (paused.id, sent["previous_response_id"], sent["input"]) == ("r1", "r2", [{**result, "call_id": "call_0"}])


def test_the_built_in_responder_can_stand_in_for_the_model(world):
    assert "5 to 7 working days" in world.post("builtin", chat("How long does a refund take?")).text


def test_a_models_plan_is_repaired_confirmed_and_run(world, talk):
    steps = [
        {"id": "order", "tool": "get_order", "arguments": {"order_id": "1"}},
        {"id": "who", "tool": "get_customer", "arguments": {"email": "${order.email}"}},
        {"id": "refund", "tool": "issue_refund", "arguments": {"order_id": "1"}, "needs": ["who"]},
    ]
    cyclic = [{**steps[0], "needs": ["refund"]}, *steps[1:]]
    world.large.plays(calls(("run_plan", {"steps": cyclic})), calls(("run_plan", {"steps": steps})), "Done.")
    client = talk("planning")
    [(call, _, shown)] = client.say(fresh()).calls
    assert shown == {"steps": steps} and not world.shop.requests
    assert client.answer((call, APPROVED)).text == "Done."
    assert "cycle" in world.large.results[0]["data"]["error"] and world.large.results[1]["status"] == "ok"
    assert world.shop_paths == ["/get_order/1", "/get_customer/ann%40example.com", "/issue_refund/1"]


GOOD = "It takes |5 days [1]."


@pytest.mark.parametrize("bad", ["We GUARAN|TEE it [1].", "我们保|证 [1]", "It takes 5 days [2].", "It takes 5 days.", "I’m not sure [1]."])  # fmt: skip
def test_an_answer_that_fails_a_check_is_asked_for_again(world, bad):
    world.large.plays(bad, GOOD)
    reply = world.post("checked", chat("How long does a refund take?"))
    assert (reply.text, reply.json["usage"]["prompt_tokens"]) == ("It takes 5 days [1].", 2 * READ)
    assert "earlier draft" in world.large.last.messages[0]["content"]
    assert reply.headers["x-signalbox-kb-version"] and reply.headers["x-signalbox-sources"]


def test_failed_text_never_reaches_the_client_and_a_stronger_upstream_is_asked(world, talk):
    world.large.plays("We |guarantee it [1].")
    world.backup.plays(GOOD)
    client, pieces = talk("checked"), []
    client.on_text = pieces.append
    assert client.say("How long does a refund take?").text == "It takes 5 days [1]."
    assert pieces == (["It takes ", "5 days [1]."] if client.stream else [])
    assert (len(world.large.requests), len(world.backup.requests)) == (2, 1)


def test_when_every_answer_fails_the_client_sees_none_of_them(world):
    world.large.plays('{"secret": 1}')
    reply = world.post("typed", chat("hi", stream=True))
    assert reply.status == 424 and "`schema`" in reply.error and b"secret" not in reply.body
    world.large.plays('{"ok": 1}')
    assert world.post("typed", chat("hi")).text == '{"ok": 1}'


def test_a_call_of_the_clients_free_form_tool_is_checked_too(world):
    def status(text):
        call = {"id": "1", "type": "custom", "custom": {"name": "show", "input": text}}
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
        world.large.script = lambda asked: asked.reply({"choices": [choice]})
        return world.post("screened", chat(fresh(), tools=[{"type": "custom", "custom": {"name": "show"}}])).status

    assert [status("We will try"), status("We guarantee it")] == [200, 424]


def test_an_answer_after_a_failed_call_is_not_cached(world):
    world.large.plays(calls(order()), "The shop is down", calls(order()), "It has shipped", "unused")
    body, works = chat(fresh()), world.shop.script
    world.shop.script = lambda call: call.reply({}, 429)
    assert world.post("cached-calls", body).text == "The shop is down"
    world.shop.script = works
    assert [world.post("cached-calls", body).text for _ in range(2)] == ["It has shipped"] * 2


def test_a_cached_answer_is_for_one_caller_and_can_be_regenerated(world, talk):
    world.large.plays(*map(str, range(1, 9)))
    question, client = fresh("How long does a refund take?"), talk()

    def ask(**who):
        return Talk(world.stack.url, client.api, client.stream, headers("cached", **who)).say(question)

    assert [ask().text, ask().text, ask().tokens] == ["1", "1", (0, 0)]
    assert [ask(user="bob").text, ask(tenant="globex").text] == ["2", "3"]
    assert [ask(cache_control="no-cache").text, ask().text] == ["4", "4"]


def test_a_new_knowledge_version_is_not_answered_from_the_cache(world):
    world.large.plays("1", "2")
    body = chat(fresh("How long does a refund take?"))
    assert [world.post("cached", body).text for _ in range(2)] == ["1", "1"]
    version = world.post("cached", body).headers["x-signalbox-kb-version"]
    (world.stack.folder / "docs/shipping.md").write_text("# Shipping\n\nParcels leave every afternoon.\n")
    assert world.stack.api(f"/v1/knowledge/handbook/watch?version={version}").json["version"] != version
    assert world.post("cached", body).text == "2"


def test_memory_recalls_for_one_user_and_conversation_and_can_be_erased(world):
    def sent(text, **who):
        assert world.post("memory", chat(text), **who).status == 200
        return world.large.last.body.decode()

    for text in ["My cat is called Miso", "about order 4711", "Invoices go to the Berlin office", "Thanks a lot"]:
        sent(text)
    recalled = sent("What is the name of my pet?")
    assert all(word in recalled for word in ["Miso", "4711", "Thanks"]) and "Berlin" not in recalled
    for who in [{"user": "bob"}, {"tenant": "globex"}, {"signalbox_conversation": "other"}]:
        assert len(json.loads(sent("What is the name of my pet?", **who))["messages"]) == 1
    acme = {"x-signalbox-tenant": "acme"}
    listed = world.stack.api("/v1/memory/ann", headers=acme).json["conversations"]
    weights = {item.get("user"): item["weight"] for item in listed["default"]}
    assert (weights["My cat is called Miso"], weights["Thanks a lot"]) == (2, 1)
    assert world.stack.api("/v1/memory/ann", headers=acme, method="DELETE").json == {"erased": 7}
    assert "Miso" not in sent("What is the name of my pet?")
    assert world.stack.api("/v1/memory/bob", headers=acme).json["conversations"]


def test_the_loops_own_call_is_exempt_from_the_filter_and_no_clients_is(world):
    world.post(None, chat(fresh()))
    own = {"host": world.large.last.headers["host"], "x-signalbox-pass": world.large.last.headers["x-signalbox-pass"]}
    reply = world.stack.post(chat("refund"), own)
    assert reply.status == 200 and "x-signalbox-intent" not in reply.headers and not world.large.tools
    expires, seal = own["x-signalbox-pass"].split(".")
    made_up = f"{expires}.{hashlib.sha256(b'').hexdigest()}"
    for change in [{"host": "other"}, {"x-signalbox-pass": made_up}, {"x-signalbox-pass": f"{expires}9.{seal}"}]:
        assert "no verified tenant" in world.stack.post(chat("refund"), {**own, **change}).error


def test_the_loop_cannot_be_reached_without_a_ticket(world):
    reply = request(world.stack.sidecar_url + "/v1/loop/chat/completions", chat("refund"))
    assert reply.status == 403 and not world.large.requests


def test_the_loop_verifies_an_upstream_against_its_ca_file(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=model"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{command} {extensions}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with Upstream(tls=context) as model:
        url = f"https://127.0.0.1:{model.server_port}"
        upstreams = {"trusted": {"url": url, "ca_file": "ca.pem"}, "unknown": {"url": url}}
        routes = [{"requested_model": name, "upstream": name, "loop": {}} for name in upstreams]
        with Up(tmp_path, {"upstreams": upstreams, "routes": routes}) as stack:
            assert [stack.post({**chat("hi"), "model": name}).status for name in upstreams] == [200, 503]
