"""Identity, grants, limits, keys, guards and route conditions, behind Envoy's real JWT filter."""

import json
import re
import time

import anthropic
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from harness import Up, Upstream, chat, request, signalbox, user
from harness.upstream import delta
from shop import EXAMPLES, REFUND_QUESTION

KEY = "sk-the-providers-key"
SIGNER = rsa.generate_private_key(public_exponent=65537, key_size=2048)
EVERYTHING = {"upstreams": ["*"], "knowledge": ["*"], "tools": ["*"]}


def token(tenant, signer=SIGNER):
    claims = {"iss": "tests", "sub": "u1", "exp": time.time() // 1 + 600, **({"org": tenant} if tenant else {})}
    return jwt.encode(claims, jwt.Key.load(signer, "RS256"), "RS256")


def as_tenant(tenant="acme", case=None):
    return {"authorization": f"Bearer {token(tenant)}", **({"x-case": case} if case else {})}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, servers, mode):
    def case(name, **action):
        return {"name": name, "headers": {"x-case": name}, **action}

    conditions = {
        "model": {"requested_model": "claude-*"},
        "host": {"host": "*.example.com"},
        "path": {"path": "/team-a/*"},
        "tenant": {"tenant": "partner"},
        "long": {"input_tokens": {"min": 300}},
        "urgent": {"priority": "urgent"},
        "chinese": {"language": "zh"},
        "complex": {"complexity": "complex"},
        "sure": {"intent": "weather", "confidence": {"min": 0.5}},
    }
    config = {
        "upstreams": {
            "small": {"url": servers.small.url},
            "paid": {"url": servers.large.url + "/openai/v1", "api_key": {"env": "PAID_KEY"}, "mask": "all"},
            "keyless": {"url": servers.large.url, "api_key": {"env": "UNSET_KEY"}},
            "foreign": {"url": servers.large.url},
            "trusted": {"url": servers.large.url, "forward_credentials": True},
        },
        "identity": {"tenant": {"claim": "org"}, "user": {"claim": "sub"}, "jwt": {"issuer": "tests", "jwks_file": "jwks.json"}},
        "tenants": {
            "acme": EVERYTHING,
            "partner": EVERYTHING,
            "basic": {"upstreams": ["small"]},
            "hasty": {**EVERYTHING, "limits": {"requests_per_minute": 3}},
            "wordy": {**EVERYTHING, "limits": {"tokens_per_minute": 100}},
        },
        "guards": {"deny": [{"pattern": "(?i)project\\s+falcon", "message": "That topic is confidential."}]},
        "knowledge": {"handbook": {"sources": [{"path": "docs/", "shared": True}]}},
        "tools": {"sources": ["tools/"]},
        "intents": {"encoder": "none", "priority": True, "examples": EXAMPLES, "rules": {"order": r"^order (?<order_id>\d+)$"}},
        "routes": [
            *(case(name, upstream=name) for name in ["paid", "keyless", "foreign", "trusted"]),
            case("grounded", upstream="small", knowledge="handbook"),
            case("masked", upstream="paid", knowledge="handbook"),
            case("refused", refuse="Not on this gateway."),
            case("renamed", upstream="small", model="small-2"),
            {"intent": "order", "tool": "get_order"},
            *({"name": name, **condition, "headers": {"x-case": "match"}} for name, condition in conditions.items()),
            {"name": "rest", "upstream": "small"},
        ],
    }  # fmt: skip
    jwks = {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(SIGNER.public_key(), as_dict=True)]}
    files = {
        **servers.files(),
        "jwks.json": json.dumps(jwks),
        "docs/refunds.md": "# Refunds\n\nA refund takes a week. Ask refunds@shop.example.\n",
    }
    with Up(tmp_path_factory.mktemp("policy"), config, files, env={"PAID_KEY": KEY}, mode=mode) as stack:
        yield stack


def test_only_a_verified_and_known_tenant_is_served(stack, shop):
    forged = token("acme", rsa.generate_private_key(public_exponent=65537, key_size=2048))
    assert stack.post(chat("hi"), {"authorization": f"Bearer {forged}"}).status == 401
    assert stack.post(chat("hi"), {"x-signalbox-tenant": "acme"}).status == 401
    for tenant in ["stranger", None]:
        assert stack.post(chat("hi"), {**as_tenant(tenant), "x-signalbox-tenant": "acme"}).status == 403
    assert not shop.small.requests
    assert stack.post(chat("hi"), as_tenant("basic")).text == "small"


@pytest.mark.parametrize(
    ("text", "case", "lacks"),
    [
        ("hi", "paid", "upstream `paid`"),
        ("hi", "grounded", "knowledge base `handbook`"),
        ("order 1", None, "tool `get_order`"),
    ],
)
def test_upstreams_knowledge_and_tools_each_need_a_grant(stack, shop, text, case, lacks):
    refused = stack.post(chat(text), as_tenant("basic", case))
    assert refused.status == 403 and lacks in refused.error
    assert not shop.small.requests + shop.large.requests + shop.orders.requests
    assert stack.post(chat(text), as_tenant("acme", case)).status == 200


def test_a_tenant_past_its_request_limit_gets_429(stack, shop):
    replies = [stack.post(chat("hi"), as_tenant("hasty")) for _ in range(5)]
    assert [reply.status for reply in replies] == [200, 200, 200, 429, 429]
    assert 1 <= int(replies[-1].headers["retry-after"]) <= 61 and "3 requests a minute" in replies[-1].error
    assert stack.post(chat("hi"), as_tenant("acme")).status == 200


def test_a_stream_without_usage_is_charged_an_estimate(stack, shop):
    shop.small.script = lambda call: call.stream([delta("word")] * 120)
    assert stack.post(chat("hi", stream=True), as_tenant("wordy")).body == delta("word") * 120
    refused = stack.post(chat("hi", stream=True), as_tenant("wordy"))
    assert refused.status == 429 and "100 tokens a minute" in refused.error and "retry-after" in refused.headers


def test_an_upstreams_key_replaces_the_clients_credential(stack, shop):
    stack.post(chat("hi"), {**as_tenant(case="paid"), "api-key": "mine"}, "/v1/files/chat/completions?key=mine&a=1")
    assert (
        shop.large.last.headers.get_all("authorization") == [f"Bearer {KEY}"]
        and "api-key" not in shop.large.last.headers
    )
    assert shop.large.last.path == "/openai/v1/chat/completions?a=1"
    claude = anthropic.Anthropic(base_url=stack.url, api_key=token("acme"), default_headers={"x-case": "paid"})
    claude.messages.create(**chat("hi"), max_tokens=5)
    assert shop.large.last.headers.get_all("x-api-key") == [KEY] and shop.large.last.path == "/openai/v1/messages"


def test_a_key_appears_nowhere_else(stack, shop):
    reply = stack.post(chat("hi"), as_tenant(case="paid"))
    manifest = stack.api("/v1/filter/bundle")
    chunks = [
        stack.api(f"/v1/filter/chunks/{digest}").body for part in manifest.json["parts"] for digest in part["chunks"]
    ]
    commands = [["render", "envoy"], ["explain", "--json", "--tenant", "acme", "-H", "x-case: paid", "hi"]]
    printed = [signalbox(*command, "-c", stack.config, env={"PAID_KEY": KEY}).stdout for command in commands]
    dump = request(f"http://127.0.0.1:{stack.admin_port}/config_dump").body
    assert (
        "PAID_KEY" in printed[0]
        and json.loads(printed[1])["upstream"] == "paid"
        and any(b"PAID_KEY" in chunk for chunk in chunks)
    )
    assert KEY not in repr([reply, manifest, chunks, printed, dump, stack.log])


def test_a_missing_key_closes_its_route(stack, shop):
    reply = stack.post(chat("hi"), as_tenant(case="keyless"))
    assert reply.status == 503 and "UNSET_KEY" in reply.error and not shop.large.requests


@pytest.mark.parametrize(("case", "carried"), [(None, True), ("foreign", False), ("trusted", True)])
def test_a_clients_credential_stays_with_its_provider(stack, shop, case, carried):
    stack.post(chat("hi"), {**as_tenant(case=case), "api-key": "mine", "cookie": "session=mine"})
    received = (shop.small.requests + shop.large.requests)[0]
    assert [name in received.headers for name in ["api-key", "cookie"]] == [carried, carried]


def test_masking_covers_all_that_an_upstream_is_sent(stack, shop):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"phone": 13800138000}'}}
    messages = [
        {"role": "system", "content": "The user is kim@example.org."},
        user("我的手机号是13800138000，身份证11010519491231002X"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "card 4111 1111 1111 1111, order 20270001"},
        user(REFUND_QUESTION),
    ]
    for _ in range(2):
        stack.post(chat(*messages, user="kim@example.org", seed=13800138000), as_tenant(case="masked"))
    first, second = shop.large.requests
    assert first.body == second.body
    assert not re.search(r"@|13800138000|110105|4111 ", json.dumps([first.messages, first.json["user"]]))
    phone = json.loads(first.messages[2]["tool_calls"][0]["function"]["arguments"])["phone"]
    assert phone.startswith("[PHONE_") and phone in first.messages[1]["content"]
    assert "order 20270001" in first.messages[3]["content"] and first.json["seed"] == 13800138000
    assert "A refund takes a week. Ask [EMAIL_" in first.messages[4]["content"]

    stack.post(chat(*messages), as_tenant("partner", "masked"))
    assert phone not in shop.large.last.body.decode()
    stack.post(chat(*messages), as_tenant())
    assert shop.small.last.messages == messages


@pytest.mark.parametrize(
    "body",
    [
        chat("Tell me of Project Falcon"),
        chat("ｐｒｏｊｅｃｔ ｆａｌｃｏｎ"),
        chat({"role": "assistant", "content": "project falcon"}, "Go on"),
        chat(user([{"type": "text", "text": "project"}, {"type": "text", "text": "falcon"}])),
        b'{"messages": [{"role": "user", "CONTENT": "pr\\u006fject falcon"}]}',
    ],
)
def test_a_deny_pattern_is_found_wherever_the_model_would_read_it(stack, shop, body):
    reply = stack.post(body, as_tenant())
    assert (reply.status, reply.error) == (403, "That topic is confidential.") and not shop.small.requests


def test_a_route_can_refuse_or_set_the_model(stack, shop):
    assert stack.post(chat("hi"), as_tenant(case="refused")).error == "Not on this gateway."
    stack.post(chat("hi"), as_tenant(case="renamed"))
    assert shop.small.last.json == {**chat("hi"), "model": "small-2"}


@pytest.mark.parametrize(
    ("route", "change"),
    [
        ("rest", {}),
        ("model", {"body": {**chat("hello"), "model": "claude-x"}}),
        ("host", {"host": "LLM.example.com:8443"}),
        ("path", {"path": "/team-a/v1/chat/completions?x=1"}),
        ("tenant", {"tenant": "partner"}),
        ("long", {"body": chat("word " * 400, {"role": "assistant", "content": "ok"}, "hello")}),
        ("urgent", {"body": chat("P0, this is urgent")}),
        ("chinese", {"body": chat("你好")}),
        (
            "complex",
            {"body": chat("Analyze the trade-offs step by step, compare three designs, and then prove which is best")},
        ),
        ("sure", {"body": chat("Will it rain today?")}),
    ],
)
def test_each_condition_selects_its_route(stack, shop, route, change):
    headers = {**as_tenant(change.get("tenant", "acme"), "match"), "host": change.get("host", "localhost")}
    stack.post(change.get("body", chat("hello")), headers, change.get("path", "/v1/chat/completions"))
    assert shop.small.last.headers["x-signalbox-route"] == route


def test_a_trusted_header_names_the_tenant_only_when_it_is_alone(tmp_path):
    with Upstream() as model:
        config = {
            "upstreams": {"main": {"url": model.url}},
            "identity": {"tenant": {"header": "X-Org"}},
            "tenants": {"acme": EVERYTHING},
        }
        with Up(tmp_path, config) as stack:
            statuses = [stack.post(chat("hi"), [("x-org", "acme")] * copies).status for copies in range(3)]
            assert statuses == [403, 200, 403]
