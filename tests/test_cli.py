"""The commands, and the examples that they ship with."""

import ipaddress
import json
import re
import signal
import socket
import ssl

import jwt
import openai
import pytest
import yaml
from cryptography import x509
from harness import CACHE, SMOL, Alone, Up, Upstream, chat, copy_helpdesk, request, signalbox, wait_for, write_files
from harness.tls import write_certificate
from shop import long_chat, smol_tokens

SMALLEST = "upstreams:\n  main:\n    url: http://127.0.0.1:9\n"


def check(folder, config):
    write_files(folder, {"signalbox.yaml": config})
    return signalbox("check", "-c", "signalbox.yaml", cwd=folder)


def test_the_smallest_config_has_three_lines(tmp_path):
    assert check(tmp_path, SMALLEST).returncode == 0
    assert check(tmp_path, "\ufeff" + SMALLEST.replace("\n", "\r\n")).returncode == 0


@pytest.mark.parametrize(
    ("addition", "error"),
    [
        ("    context_windw: 1\n", "4: unknown key `context_windw`; the nearest valid name is `context_window`"),
        ("    mask: [email, fone]\n", "4: unknown value `fone`; the nearest valid name is `phone`"),
        ("    tokenizer: o200k\n", "4: unknown encoding `o200k`; the nearest valid name is `o200k_base`"),
        ("    url: http://127.0.0.1:8\n", "4: duplicate"),
        (
            "routes:\n  - upstream: main\n  - upstream: mian\n",
            "6: unknown upstream `mian`; the nearest valid name is `main`",
        ),
        ("routes:\n  - intent: othr\n", "5: unknown intent `othr`; the nearest valid name is `other`"),
        ("routes:\n  - upstream: main\n    refuse: no\n", "6: a route forwards, answers or refuses"),
        ("tenants: {a: {}}\n", "4: `tenants` needs `identity.tenant`"),
        ("guards: {deny: [secret]}\non_failure: open\n", "5: failing open would bypass"),
        ("guards:\n  deny: ['(']\n", "5: regex parse error"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, addition, error):
    checked = check(tmp_path, SMALLEST + addition)
    assert checked.returncode == 1 and f"signalbox.yaml:{error}" in checked.stderr


def test_a_key_written_in_the_config_is_refused_and_not_repeated(tmp_path):
    checked = check(tmp_path, SMALLEST + "    api_key: sk-oops\n")
    assert "signalbox.yaml:4" in checked.stderr and "env" in checked.stderr and "sk-oops" not in checked.stderr


def test_check_fails_when_a_rule_captures_another_intents_examples(tmp_path):
    examples = {"refund": ["refund my order"], "status": ["where is it"]}
    intents = {"encoder": "none", "examples": examples, "rules": {"status": "order"}}
    checked = check(tmp_path, {**yaml.safe_load(SMALLEST), "intents": intents})
    assert checked.returncode == 1 and "refund my order" in checked.stderr


def test_check_runs_the_configs_own_tests(tmp_path):
    check(tmp_path, SMALLEST + "tests:\n  - {text: hi, route: main}\n  - {text: hi, intent: refund}\n")
    checked = signalbox("check", "--json", cwd=tmp_path)
    expected = 'signalbox.yaml:6: "hi" should have the intent `refund`, but has `other`'
    assert checked.returncode == 1 and json.loads(checked.stdout)["errors"] == [expected]


def test_explain_shows_the_count_and_whether_it_is_exact(tmp_path):
    def explain(body):
        return json.loads(signalbox("explain", "--json", cwd=tmp_path, input=json.dumps(body)).stdout)

    write_files(tmp_path, {"signalbox.yaml": SMALLEST + f"    tokenizer: {SMOL}\n    context_window: 2000\n"})
    decided = explain(chat(*long_chat(200, "ＨＥＬＬＯ there")))
    assert (decided["query"], decided["intent"], decided["route"]) == ("HELLO there", "other", "main")
    assert decided["trimmed"]["messages"] > 0 and decided["tokens"]["exact"]
    assert decided["tokens"]["input"] == smol_tokens(decided["body"]["messages"])
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}]}
    assert explain(chat(image))["tokens"]["exact"] is False


def test_the_console_explains_a_config_with_no_routes(tmp_path):
    with Alone(tmp_path, {"upstreams": {"main": {"url": "builtin"}}}) as sidecar:
        assert sidecar.api("/v1/explain", {"text": "hi"}).json["upstream"] == "main"


def test_the_schema_describes_the_config():
    schema = json.loads(signalbox("schema").stdout)
    assert schema["required"] == ["upstreams"] and schema["additionalProperties"] is False


def test_init_writes_a_project_that_answers(tmp_path):
    assert signalbox("init", tmp_path).returncode == 0
    assert "already exists" in signalbox("init", tmp_path).stderr
    checked = signalbox("check", cwd=tmp_path)
    assert checked.returncode == 0 and "hint: " in checked.stdout and "warning" not in checked.stdout
    with Up(tmp_path, None) as stack:
        assert "Forgot password" in stack.post(chat("How can I reset my password?")).text


def test_the_helpdesk_answers_the_stock_client_with_no_model_and_no_key(tmp_path, mode):
    copy_helpdesk(tmp_path)
    assert signalbox("check", cwd=tmp_path).returncode == 0
    with Up(tmp_path, None, mode=mode) as stack:
        client = openai.OpenAI(base_url=stack.url + "/v1", api_key="unused")

        def ask(question):
            chunks = client.chat.completions.create(**chat(question), stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        assert re.search("not a model.*5 to 7 working days", ask("How long does a refund take?"), re.DOTALL)
        assert "5 到 7 个工作日" in ask("退款多久能到账？")
        assert "signature has expired" in ask("The pay api returns PAY-4012")
        assert ask("Where is my order 20270001?") == "Order 20270001 is shipped."
        assert request(stack.url + "/metrics").status == 404
        assert request(stack.sidecar_url + "/v1/filter/bundle").status == 401
        assert not re.search("warn|error", stack.log, re.IGNORECASE)


def test_one_variable_points_the_helpdesk_at_a_real_server(tmp_path):
    copy_helpdesk(tmp_path)
    with (
        Upstream("real") as model,
        Up(tmp_path, None, env={"SIGNALBOX_UPSTREAM_URL": f"http://localhost:{model.server_port}/v1"}) as stack,
    ):
        for question in ["Good morning!", "How do I reset my password?"]:
            assert stack.post(chat(question), {"authorization": "Bearer mine"}).text == "real"
            assert (model.last.path, model.last.headers["authorization"]) == ("/v1/chat/completions", "Bearer mine")


def test_up_routes_to_a_new_upstream_with_no_restart(tmp_path):
    with (
        Upstream("old") as old,
        Upstream("new") as new,
        Up(tmp_path, {"upstreams": {"old": {"url": old.url}}}, env={"NEW_KEY": "k"}) as stack,
    ):
        stack.reconfigure({"upstreams": {"new": {"url": new.url, "api_key": {"env": "NEW_KEY"}}}})
        wait_for(lambda: stack.post(chat("hi")).status == 200 and new.requests, 60)
        assert new.last.headers["authorization"] == "Bearer k" and not old.requests


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_up_stops_its_envoy_however_it_ends(tmp_path, how):
    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", stack.port)) != 0

    with Up(tmp_path, SMALLEST) as stack:
        taken = signalbox("up", "--port", stack.port, "--sidecar-port", 0, cwd=tmp_path)
        assert "--port" in taken.stderr and not is_closed()
        stack.process.send_signal(how)
        wait_for(is_closed)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (None, "run `signalbox setup`"),
        ("echo 'envoy  version: 0a1b/1.35.9/Clean/RELEASE/BoringSSL'", "is Envoy 1.35.9, and the filter needs 1.36"),
        ("echo 'no such libc' >&2; exit 1", "does not start: no such libc"),
    ],
)
def test_up_says_what_is_wrong_with_envoy(tmp_path, script, error):
    write_files(tmp_path, {"signalbox.yaml": SMALLEST})
    if script:
        write_files(tmp_path, {"envoy": f"#!/bin/sh\n{script}\n"})
        (tmp_path / "envoy").chmod(0o755)
    bare = {"PATH": str(tmp_path), "SIGNALBOX_CACHE": str(tmp_path), "SIGNALBOX_ENVOY": ""}
    assert error in signalbox("up", "--port", 0, "--sidecar-port", 0, cwd=tmp_path, env=bare).stderr


def test_setup_needs_no_checkout(tmp_path):
    """The wheels that `make` fetched stand in for the download."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/wheels").symlink_to(CACHE / "wheels")
    done = signalbox("setup", cwd=tmp_path, env={"SIGNALBOX_CACHE": "cache", "SIGNALBOX_ONNXRUNTIME": ""})
    assert done.returncode == 0 and (tmp_path / "cache/lib/libonnxruntime.so").is_file()


def test_up_follows_the_key_set(tmp_path):
    def key_set(secret):
        key = jwt.algorithms.HMACAlgorithm.to_jwk(secret, as_dict=True)
        return {"jwks.json": json.dumps({"keys": [key]})}

    def status(secret):
        token = jwt.encode({"iss": "tests"}, jwt.Key.load(secret, "HS256"))
        return stack.post(chat("hi"), {"authorization": f"Bearer {token}"}).status

    old, new = b"o" * 32, b"n" * 32
    config = {
        "upstreams": {"main": {"url": "builtin"}},
        "identity": {"jwt": {"issuer": "tests", "jwks_file": "jwks.json"}},
    }
    with Up(tmp_path, config, key_set(old)) as stack:
        assert (status(old), status(new)) == (200, 401)
        write_files(tmp_path, key_set(new))
        wait_for(lambda: (status(old), status(new)) == (401, 200), 60)


def test_the_loop_reaches_the_builtin_responder_past_a_proxy(tmp_path):
    config = {"upstreams": {"main": {"url": "builtin"}}, "routes": [{"upstream": "main", "cache": {"ttl_s": 60}}]}
    with Upstream("proxy") as proxy:
        env = {"http_proxy": proxy.url, "HTTP_PROXY": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        with Up(tmp_path, config, env=env) as stack:
            assert "built-in responder" in stack.post(chat("hi")).text and not proxy.requests


def test_eval_intents_builds_no_knowledge(tmp_path):
    config = SMALLEST + "knowledge: {handbook: {sources: [docs/]}}\nintents: {rules: {greeting: ^hi$}}\n"
    rows = '{"text": "hi", "label": "greeting"}\n'
    write_files(tmp_path, {"signalbox.yaml": config, "docs/a.md": "Some words.", "rows.jsonl": rows})
    assert signalbox("eval", "intents", "rows.jsonl", cwd=tmp_path).returncode == 0
    assert not (tmp_path / ".signalbox").exists()


def test_a_broken_descriptor_does_not_block_the_kb_commands(tmp_path):
    config = SMALLEST + "knowledge: {handbook: {sources: [docs/]}}\ntools: {sources: [tools/]}\n"
    write_files(tmp_path, {"signalbox.yaml": config, "docs/a.md": "Some words.", "tools/bad.yaml": "nmae: ["})
    assert "bad.yaml" in signalbox("check", cwd=tmp_path).stderr
    assert signalbox("kb", "list", cwd=tmp_path).returncode == 0


def test_an_upstreams_certificate_is_verified(tmp_path):
    write_certificate(tmp_path, x509.IPAddress(ipaddress.ip_address("127.0.0.1")))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with Upstream(tls=context) as model:
        upstreams = {
            "trusted": {"url": f"https://127.0.0.1:{model.server_port}", "ca_file": "ca.pem"},
            "unknown-ca": {"url": f"https://127.0.0.1:{model.server_port}"},
            "wrong-name": {"url": f"https://localhost:{model.server_port}", "ca_file": "ca.pem"},
        }
        routes = [{"requested_model": name, "upstream": name} for name in upstreams]
        with Up(tmp_path, {"upstreams": upstreams, "routes": routes}) as stack:
            trusted, *refused = (stack.post({**chat("hi"), "model": name}) for name in upstreams)
            assert trusted.status == 200 and len(model.requests) == 1
            assert all(reply.status == 503 and b"upstream connect error" in reply.body for reply in refused)
