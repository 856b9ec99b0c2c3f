"""Writes expected.jsonl: seeded conversations, and their counts by the reference implementations.

Needs `pip install transformers jinja2 tiktoken`. Run it again only to change the conversations.
"""

import json
import random
from pathlib import Path

import tiktoken
from transformers import PreTrainedTokenizerFast

FRAGMENTS = [
    "Where is my order?", "I'm sure they'll say it's FINE, won't they?", "The total was $1,234.50 on 2027-01-02.",
    "退款多久能到账？", "请把这段话翻译成英文，谢谢！", "订单20270001到哪了", "繁體中文與简体中文。", "龘靐齉𠮷",
    "def f(x):\n    return x ** 2\n", "fn main() {\n\tprintln!(\"{:?}\", vec![1, 2]);\n}", "SELECT * FROM t WHERE a<>'b';",
    '{"key": [null, 1e-9]}', "https://example.org/a/b?c=d#e", "camelCaseHTTPServer snake_case_name", "C:\\dir\\file.txt",
    "😀", "👩‍👩‍👧‍👦🇨🇳", "naïve café e\u0301", "Привет, мир", "こんにちは", "مرحبا", "ＦＵＬＬ　ｗｉｄｔｈ１２３", "9f86d081884c7d65",
    "<|im_end|>", "<|endoftext|>", "1234567890123", "....!!!???", "\r\n", "\n\n\n", "    ", "\t", "\u00a0", "",
]  # fmt: skip


def main() -> None:
    rng = random.Random(7)
    # In transformers 5, AutoTokenizer drops the step of this model's tokenizer.json that splits digits.
    smol = PreTrainedTokenizerFast.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    encodings = {name: tiktoken.get_encoding(name) for name in ["o200k_base", "cl100k_base"]}
    rows = []
    for _ in range(600):
        roles = (
            rng.choice([[], ["system"]])
            + ["user", "assistant"] * rng.randrange(3)
            + rng.choice([[]] * 9 + [["system"]])
            + ["user"]
        )
        texts = [rng.choice(["", " ", "\n"]).join(rng.choices(FRAGMENTS, k=rng.randint(1, 5))) for _ in roles]
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
        counts = {
            name: sum(len(encoding.encode_ordinary(text)) for text in texts) for name, encoding in encodings.items()
        }
        ids = smol.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        rows.append(
            json.dumps({"smollm2": len(ids), **counts, "messages": messages}, ensure_ascii=False, separators=(",", ":"))
        )
    Path(__file__).with_name("expected.jsonl").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
