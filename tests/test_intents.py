"""Intents and rewriting, through Envoy and the command line."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import CACHE, Split, Up, Upstream, chat, signalbox, write_files
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

EXAMPLES = {
    "refund": ["I want my money back", "How do I get a refund?", "Please refund my last payment", "You charged me twice", "Can I return this item and be reimbursed?", "When will the refund reach my card?", "我要退款", "怎么申请退款", "退款什么时候到账", "请把钱退给我", "重复扣款了请退款"],
    "vpn": ["How do I install the VPN client?", "The VPN keeps disconnecting", "I cannot connect to the office network", "Set up the VPN on my phone", "VPN connection times out", "Where do I download the VPN client?", "客户端连不上内网", "怎么安装内网客户端", "内网连接总是断开", "在家怎么连公司内网", "内网连接超时"],
    "password": ["I forgot my password", "How do I reset my password?", "My account is locked", "I cannot log in to my account", "Change my login password", "The password reset link has expired", "我忘记密码了", "怎么重置密码", "账号被锁了无法登录", "修改登录密码", "密码过期了"],
}  # fmt: skip
VPN_CHAT = ["How do I install the VPN client on iOS?", {"role": "assistant", "content": "Get it from the App Store."}]


def verdict(response):
    assert response.status == 200, response.body
    return response.headers["x-signalbox-intent"], response.headers["x-signalbox-tier"]


def answers(text):
    return lambda call: call.reply({"choices": [{"message": {"role": "assistant", "content": text}}]})


def report(folder, *arguments, **options):
    done = signalbox(*arguments, "-c", folder / "signalbox.yaml", "--json", **options)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def project(folder, files=None, **sections):
    write_files(folder, {"signalbox.yaml": {"upstreams": {"model": {"url": "builtin"}}, **sections}, **(files or {})})
    return folder


def json_lines(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.fixture(scope="module")
def servers():
    with Upstream("fast") as fast, Upstream("deep") as deep, Upstream("judge") as judge:
        yield fast, deep, judge


@pytest.fixture(scope="module")
def desk(servers, tmp_path_factory):
    """A funnel in which every doubt about a password goes to the encoder, and every one about a refund to the judge."""
    config = {
        "upstreams": {server.name: {"url": server.url} for server in servers},
        "intents": {
            "examples": EXAMPLES,
            "rules": {"order_status": r"^订单(?<id>\d{8,})到哪了？$"},
            "priority": True,
            "judge": {"upstream": "judge", "timeout_ms": 300},
            "thresholds": {"escalate": 0, "judge": 0},
            "overrides": {"password": {"escalate": 1}, "refund": {"judge": 1}},
        },
        "rewrite": {"glossary": {"GlobalProtect": "VPN client"}},
        "routes": [
            {"priority": "urgent", "upstream": "deep"},
            {"complexity": "complex", "upstream": "deep"},
            {"upstream": "fast"},
        ],
    }
    with Split(tmp_path_factory.mktemp("desk"), config) as stack:
        yield stack


@pytest.fixture
def judge(servers):
    servers[2].reset()
    return servers[2]


def test_each_tier_settles_what_reaches_it(desk, judge):
    judge.script = answers("other")
    assert verdict(desk.post(chat("订单１２３４５６７８到哪了？"))) == ("order_status", "rule")
    assert verdict(desk.post(chat("remote network access drops constantly"))) == ("vpn", "filter")
    assert verdict(desk.post(chat("内网连不上怎么办"))) == ("vpn", "filter")
    assert verdict(desk.post(chat("locked out, can't remember my passcode"))) == ("password", "sidecar")
    assert not judge.requests
    assert verdict(desk.post(chat("is a voucher a kind of refund"))) == ("other", "llm")


def test_the_model_gets_the_users_own_words_while_the_rewrite_is_classified(desk, servers):
    body = json.dumps(chat("ＧｌｏｂａｌＰｒｏｔｅｃｔ?")).encode()
    assert verdict(desk.post(body)) == ("vpn", "filter")
    assert servers[0].last.body == body


def test_a_follow_up_keeps_the_intent_and_a_change_of_subject_does_not(desk):
    assert verdict(desk.post(chat(*VPN_CHAT, "and for Android?")))[0] == "vpn"
    assert verdict(desk.post(chat(*VPN_CHAT, "Also, I forgot my password")))[0] == "password"
    assert verdict(desk.post(chat("and for Android?", "Who composed the Four Seasons?")))[0] == "other"


@pytest.mark.parametrize("filler", ["春眠不觉晓处处闻啼鸟" * 200, "9f86d081884c7d65" * 60_000], ids=["chinese", "hex"])
def test_a_question_after_dense_text_is_seen(desk, filler):
    assert verdict(desk.post(chat(f"{filler} Why does the VPN keep disconnecting?")))[0] == "vpn"


def test_priority_and_complexity_choose_the_upstream(desk):
    for text, upstream in [
        ("The VPN is slow", "fast"),
        ("The VPN is slow, but it's not urgent", "fast"),
        ("P0: the VPN is down", "deep"),
        ("内网断了，紧急", "deep"),
        ("Compare the two VPN clients and design a migration", "deep"),
    ]:
        assert desk.post(chat(text)).text == upstream, text


def test_a_late_or_wayward_judge_leaves_the_earlier_verdict(desk, judge):
    released = threading.Event()
    for script in [answers("admin"), lambda call: released.wait(10), lambda call: call.reply({}, 500)]:
        judge.script = script
        response = desk.post(chat("is a voucher a kind of refund"))
        assert (verdict(response)[0], response.headers["x-signalbox-degraded"]) == ("refund", "judge")
    released.set()


def test_the_filter_and_explain_agree(desk):
    for text in ["the tunnel to the office is down", "unlock my account", "what do owls eat"]:
        explained = report(desk.folder, "explain", text)
        assert verdict(desk.post(chat(text))) == (explained["intent"], explained["tier"])


def test_the_filters_verdict_stands_when_the_sidecar_is_down(desk):
    desk.kill_sidecar()
    response = desk.post(chat("locked out, can't remember my passcode"))
    desk.start_sidecar()
    assert (verdict(response), response.headers["x-signalbox-degraded"]) == (("password", "filter"), "intent")


def test_the_llm_rewrites_a_follow_up_and_the_local_rewrite_is_the_fallback(tmp_path, judge):
    upstreams = {"model": {"url": "builtin"}, "rewriter": {"url": judge.url}}
    project(tmp_path, upstreams=upstreams, rewrite={"llm": {"upstream": "rewriter"}})
    explain = lambda text: report(tmp_path, "explain", "--call", input=json.dumps(chat(*VPN_CHAT, text)))

    judge.script = answers("Installing the VPN client on Android")
    assert explain("What is Okta?")["query"] == "What is Okta?" and not judge.requests
    assert explain("and for Android?")["query"] == "Installing the VPN client on Android"
    assert json.loads(judge.last.messages[1]["content"])["earlier"][0]["text"] == VPN_CHAT[0]

    judge.script = lambda call: call.reply({}, 503)
    explained = explain("and for Android?")
    assert (explained["query"], explained["degraded"]) == ("How do I install the VPN client for Android?", ["rewrite"])


def test_eval_intents_reports_quality_confusions_and_tiers(tmp_path):
    rows = (
        "Text;Label\r\nrefund my payment;refund\r\nreset my password;vpn\r\norder 1;order\r\nwhat do owls eat;oos\r\n"
    )
    intents = {"encoder": "none", "examples": EXAMPLES, "rules": {"order": r"order \d"}}
    project(tmp_path, {"rows.csv": rows}, intents=intents)
    found = report(tmp_path, "eval", "intents", tmp_path / "rows.csv")
    assert (found["accuracy"], found["out_of_scope_recall"], found["unknown_labels"]) == (0.75, 1, ["oos"])
    assert found["intents"]["password"] == {"rows": 0, "precision": 0, "recall": None}
    assert found["confusions"] == [{"expected": "vpn", "found": "password", "rows": 1, "example": "reset my password"}]
    assert {tier: it["share"] for tier, it in found["tiers"].items()} == {"rule": 0.25, "filter": 0.75}
    assert "vpn -> password" in signalbox("eval", "intents", "rows.csv", cwd=tmp_path).stdout


def test_eval_rewrite_scores_against_the_expected_rewrite(tmp_path):
    history = [{"role": "user", "content": "What is Okta?"}]
    rows = [
        {"history": history, "query": "Is it free?", "rewrite": "Is Okta free?"},
        {"topic": "Ada Lovelace", "query": "Was she rich?", "rewrite": "Was Augusta King rich?"},
    ]
    found = report(project(tmp_path, {"rows.jsonl": json_lines(rows)}), "eval", "rewrite", tmp_path / "rows.jsonl")
    assert (found["token_f1"], found["accuracy"]) == (0.75, 0.5)
    assert [case["found"] for case in found["worst"]] == ["Was Ada Lovelace rich?"]


def test_check_names_the_line_of_a_rule_that_captures_another_intents_examples(tmp_path):
    project(tmp_path, intents={"encoder": "none", "rules": {"vpn": "(?i)how do i"}, "examples": EXAMPLES})
    done = signalbox("check", cwd=tmp_path)
    assert done.returncode == 1 and "signalbox.yaml:7:" in done.stderr and "How do I get a refund?" in done.stderr


def test_replicas_build_the_same_bundle_from_empty_caches(tmp_path):
    model = export_encoder(tmp_path / "encoder", "model_quantized.onnx")
    project(tmp_path, intents={"encoder": str(model), "examples": EXAMPLES})
    for name in ["one", "other"]:
        # ONNX Runtime is looked for in the cache too.
        (tmp_path / name).mkdir()
        (tmp_path / name / "lib").symlink_to(CACHE / "lib")
    one = report(tmp_path, "check", env={"SIGNALBOX_CACHE": str(tmp_path / "one"), "RAYON_NUM_THREADS": "1"})
    other = report(tmp_path, "check", env={"SIGNALBOX_CACHE": str(tmp_path / "other")})
    assert one["bundle"] == other["bundle"]


def export_encoder(folder, graph):
    (folder / "onnx").mkdir(parents=True)
    for name in ["tokenizer.json", "config.json", f"onnx/{graph}"]:
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / name)
    return folder


def train_classifier(folder: Path, examples):
    """MiniLM with a linear head on its first token, in the layout that the standard exporter gives a classifier."""
    path = export_encoder(folder, "model.onnx") / "onnx/model.onnx"
    session = onnxruntime.InferenceSession(path)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()

    def first_token(text):
        ids = np.array([tokenizer.encode(text, padding=None).ids])
        return session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0][0, 0]

    means = np.array([np.mean([first_token(text) for text in texts], axis=0) for texts in examples.values()])
    weights = 3 * (means - means.mean(axis=0))
    constants = {"first": np.array(0), "weights": weights.T, "bias": -weights @ means.mean(axis=0)}
    model = onnx.load(path)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    model.graph.node.append(onnx.helper.make_node("Gather", [model.graph.output.pop().name, "first"], ["cls"], axis=1))
    model.graph.node.append(onnx.helper.make_node("Gemm", ["cls", "weights", "bias"], ["logits"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, None))
    onnx.save(model, path)
    (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(examples))}))


def test_your_own_classifier_teaches_the_filter_and_backs_it_up(tmp_path):
    english = {name.upper(): [text for text in texts if text.isascii()] for name, texts in EXAMPLES.items()}
    train_classifier(tmp_path / "own", english)
    classifier = {"model": "own", "labels": {"VPN": "network"}, "unlabelled": "queries.txt"}
    config = {
        "upstreams": {"model": {"url": "builtin"}},
        "intents": {"encoder": "none", "classifier": classifier, "overrides": {"REFUND": {"escalate": 1}}, "sidecar_share": 0},
        "routes": [{"upstream": "model"}],
    }  # fmt: skip
    with Up(
        tmp_path, config, {"queries.txt": "\n".join(text for texts in english.values() for text in texts)}
    ) as stack:
        assert verdict(stack.post(chat("the VPN client times out"))) == ("network", "filter")
        assert verdict(stack.post(chat("please refund my money"))) == ("REFUND", "sidecar")
