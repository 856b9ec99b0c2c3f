"""The small project that the data path's tests share."""

import functools
import json
import os
from contextlib import ExitStack
from pathlib import Path

from harness import CACHE, SMOL, Upstream, user
from tokenizers import Tokenizer

WINDOW = 600
REFUND_QUESTION = "How long does a refund take?"
REFUND_PASSAGE = "A refund takes 5 to 7 working days"
WEATHER_QUESTION = "Will it rain tomorrow?"

EXAMPLES = {
    "refund": ["I want a refund", "How do I get my money back?", "When will my refund arrive?", "How long do refunds take?", "refund my purchase", "我要退款", "退款多久到账", "怎么申请退款"],
    "weather": ["What is the weather like?", "Will it rain today?", "Is it sunny tomorrow?", "weather forecast for tomorrow", "Is it going to rain?", "今天天气怎么样", "明天会下雨吗", "天气预报"],
    "code": ["Write a Python function", "Fix this Rust code", "Why does my code not compile?", "Write a unit test in Python", "Explain this stack trace", "写一个排序函数", "帮我改代码", "这段代码有错误"],
}  # fmt: skip


class Shop(ExitStack):
    """Two model servers and an order service, and a config that uses them."""

    def __init__(self):
        super().__init__()
        self.small, self.large, self.orders = (
            self.enter_context(Upstream(name)) for name in ["small", "large", "orders"]
        )
        self.reset()

    def reset(self):
        for server in [self.small, self.large, self.orders]:
            server.reset()
        self.orders.script = lambda call: call.reply({"status": "shipped"})

    def config(self):
        return {
            "upstreams": {
                "small": {"url": self.small.url, "tokenizer": SMOL, "context_window": WINDOW},
                "large": {"url": self.large.url, "tokenizer": SMOL, "context_window": 100_000, "model": "large-1"},
            },
            "knowledge": {"handbook": {"sources": ["docs/"]}},
            "tools": {"sources": ["tools/"]},
            "intents": {
                "encoder": "none",
                "examples": EXAMPLES,
                "rules": {"order_status": [r"(?i)^where is my order( (?<order_id>\d{8,}))?\W*$", r"^订单(?<order_id>\d{8,})到哪了"]},
            },
            "rewrite": {"glossary": {"chargeback": "refund"}},
            "routes": [
                {"name": "strict", "headers": {"x-case": "strict"}, "upstream": "small", "overflow": "reject"},
                {"name": "prompted", "headers": {"x-case": "prompted"}, "upstream": "small", "prompt": "Be brief."},
                {"name": "tight", "headers": {"x-case": "tight"}, "upstream": "small", "knowledge": "handbook"},
                {"name": "lenient", "headers": {"x-case": "lenient"}, "upstream": "large", "knowledge": "handbook", "without_knowledge": "continue"},
                {"name": "roomy", "headers": {"x-case": "roomy"}, "upstream": "large"},
                {"intent": "order_status", "tool": "get_order", "reply": "Order {{ order_id }} is {{ data.status }}."},
                {"intent": "refund", "upstream": "large", "knowledge": "handbook", "prompt": "Cite the passages."},
                {"intent": "code", "upstream": "large"},
                {"name": "rest", "upstream": "small"},
            ],
        }  # fmt: skip

    def files(self):
        return {
            "docs/refunds.md": f"# Refunds\n\n{REFUND_PASSAGE} to reach your card.\n",
            "docs/refunds-zh.md": "# 退款\n\n退款会在 5 到 7 个工作日内到账。\n",
            "docs/shipping.md": "# Shipping\n\nParcels leave the warehouse every afternoon.\n",
            "tools/get_order.yaml": {
                "name": "get_order",
                "summary": "Look up one order's status",
                "when_to_use": "The user gives an order number.",
                "when_not_to_use": "For refunds.",
                "parameters": {
                    "type": "object",
                    "properties": {"order_id": {"type": "string"}},
                    "required": ["order_id"],
                },
                "idempotent": True,
                "timeout_ms": 2000,
                "http": {"method": "GET", "url": self.orders.url + "/orders/{order_id}"},
            },
        }


def long_chat(turns, question=WEATHER_QUESTION):
    """A system prompt, `turns` exchanges and a question."""
    messages = [{"role": "system", "content": "You are terse."}]
    for turn in range(turns):
        messages += [
            user(f"Turn {turn}: is it sunny in town {turn}?"),
            {"role": "assistant", "content": f"In town {turn} it is sunny. 天气很好。"},
        ]
    return [*messages, user(question)]


@functools.cache
def smol_tokenizer():
    """Hugging Face's own Python tokenizer, on the file that the sidecar downloaded."""
    root = Path(os.environ["HF_HOME"], "signalbox") if os.environ.get("HF_HOME") else CACHE
    return Tokenizer.from_file(str(root / "models" / SMOL / "main/tokenizer.json")).compile()


def smol_tokens(messages):
    """What SmolLM2 reads of a chat that opens with a system message."""
    assert messages[0]["role"] == "system"
    turns = (
        f"<|im_start|>{m['role']}\n{m['content'] if isinstance(m['content'], str) else json.dumps(m['content'])}<|im_end|>\n"
        for m in messages
    )
    return len(smol_tokenizer().encode("".join(turns) + "<|im_start|>assistant\n").ids)
