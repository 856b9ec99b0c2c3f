"""The chats and the config that the data path is measured with."""

import json
import random
from pathlib import Path
from typing import Any

from rig import FRESH, ROOT

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rows(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


class Workload:
    """With a data folder: CLINC150's 150 intents and test queries (Larson et al., 2019), and earlier turns made of
    SciFact's abstracts (Wadden et al., 2020). Without: the helpdesk's examples, and this project's docs."""

    def __init__(self, data: Path | None) -> None:
        self.random = random.Random(1)
        if data:
            self.origin = "CLINC150 and SciFact"
            self.examples = (data / "clinc150/train.jsonl").resolve()
            self.queries = [row["text"] for row in rows(data / "clinc150/test.jsonl")]
            prose = " ".join(row["text"] for row in rows(data / "scifact/corpus.jsonl"))
        else:
            self.origin = "the helpdesk example (pass --data for 150 intents)"
            self.examples = ROOT / "examples/helpdesk/intents.jsonl"
            self.queries = [row["text"] for row in rows(self.examples)]
            prose = " ".join(page.read_text() for page in sorted(ROOT.glob("docs/**/*.md")))
        self.random.shuffle(self.queries)
        self.prose = " ".join(prose.split())
        self.used = 0
        self.intents = sorted({row["label"] for row in rows(self.examples)} - {"oos"})

    def config(self, model_url: str, tokenizer: str = SMOL, **changes: Any) -> dict[str, Any]:
        """Half of the intents go to each of two upstreams. The requested model can choose another window."""
        windows = {"a": 4096, "b": 4096, "tiny": 256, "wide": 65_536}
        return {
            "upstreams": {
                name: {"url": model_url, "tokenizer": tokenizer, "context_window": size}
                for name, size in windows.items()
            },
            "intents": {"examples": str(self.examples), "sidecar_share": 0},
            "rewrite": {
                "glossary": {
                    "pto": "paid time off",
                    "apr": "annual percentage rate",
                    "2fa": "two-factor authentication",
                }
            },
            "routes": [
                *({"requested_model": name, "upstream": name} for name in ["tiny", "wide"]),
                {"intent": self.intents[::2], "upstream": "a"},
                {"upstream": "b"},
            ],
            **changes,
        }

    def text(self, length: int) -> str:
        """The next part of the prose, which repeats only once all of it is used."""
        start = self.used if self.used + length <= len(self.prose) else 0
        self.used = start + length
        return self.prose[start : self.used]

    def chat(self, size: int, fresh: int = 0, model: str = "auto", message_bytes: int = 500) -> str:
        """A chat of about `size` bytes that ends in a query. The last `fresh` messages differ on every send."""
        pairs = max(1, round((size - 250) / (2 * message_bytes)))
        length = max(1, (size - 250) // (2 * pairs) - 36)
        history = [(role, self.text(length)) for _ in range(pairs) for role in ["user", "assistant"]]
        turns = [("system", "You are a helpful assistant."), *history, ("user", self.random.choice(self.queries))]
        messages = [
            {"role": role, "content": f"{text} {FRESH}" if len(turns) - position <= fresh else text}
            for position, (role, text) in enumerate(turns)
        ]
        return json.dumps({"model": model, "max_tokens": 128, "messages": messages}, ensure_ascii=False)

    def chats(self, count: int, size: int, fresh: int = 0, model: str = "auto") -> list[str]:
        return [self.chat(size, fresh, model) for _ in range(count)]
