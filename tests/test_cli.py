"""The commands, and the examples that they ship with."""

import ipaddress
import json
import re
import shutil
import signal
import socket
import ssl

import openai
import pytest
import yaml
from cryptography import x509
from harness import ROOT, SMOL, Up, Upstream, chat, request, signalbox, wait_for, write_files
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


def test_the_schema_describes_the_config():
    schema = json.loads(signalbox("schema").stdout)
    assert schema["required"] == ["upstreams"] and schema["additionalProperties"] is False


def test_init_writes_a_project_that_answers(tmp_path):
    assert signalbox("init", tmp_path).returncode == 0
    assert "already exists" in signalbox("init", tmp_path).stderr
    assert signalbox("check", cwd=tmp_path).returncode == 0
    with Up(tmp_path, None) as stack:
        assert "Forgot password" in stack.post(chat("How can I reset my password?")).text


def test_the_helpdesk_answers_the_stock_client_with_no_model_and_no_key(tmp_path, mode):
    shutil.copytree(
        ROOT / "examples/helpdesk", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".signalbox")
    )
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


def test_one_variable_points_the_helpdesk_at_a_real_server(tmp_path):
    shutil.copytree(
        ROOT / "examples/helpdesk", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".signalbox")
    )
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


def documented_configs():
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")]):
        for number, block in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)):
            if "upstreams" in yaml.safe_load(block):
                yield pytest.param(block, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("config", list(documented_configs()))
def test_every_config_in_the_docs_is_valid(tmp_path, config):
    """Each is read beside the helpdesk's files. `render` checks a config without fetching its models."""
    shutil.copytree(
        ROOT / "examples/helpdesk", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".signalbox")
    )
    write_files(tmp_path, {"signalbox.yaml": config, "jwks.json": '{"keys": []}'})
    rendered = signalbox("render", "envoy", cwd=tmp_path)
    assert rendered.returncode == 0, rendered.stderr
