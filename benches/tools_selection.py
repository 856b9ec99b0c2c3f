"""Selection's recall, on the rows that tuned it and on the rest, beside dense search with the same model.

Usage: tools_selection.py FOLDER…    Each holds tools.jsonl and queries.jsonl.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tools_common import signalbox

# The weights were chosen on rows whose index is a multiple of this.
TUNING_STEP = 4
MODEL = "Xenova/all-MiniLM-L6-v2"
K = 12


def dense_recall(folder: Path) -> float:
    """Embeds each tool's name and description as one text, and keeps the nearest."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"), options)

    def embed(text: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(text, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = model.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(vector / np.linalg.norm(vector))

    tools, queries = (
        [json.loads(line) for line in (folder / name).read_bytes().splitlines()]
        for name in ("tools.jsonl", "queries.jsonl")
    )
    vectors = np.array([embed(f"{tool['name']}: {tool['description']}") for tool in tools])
    shares = []
    for query in queries:
        kept = {tools[at]["name"] for at in np.argsort(-vectors @ embed(query["text"]))[:K]}
        shares.append(np.mean([name in kept for name in query["tools"]]))
    return float(np.mean(shares))


def main() -> None:
    for folder in map(Path, sys.argv[1:]):
        rows = (folder / "queries.jsonl").read_bytes().splitlines()
        parts = {"tuning": rows[::TUNING_STEP], "held out": [row for at, row in enumerate(rows) if at % TUNING_STEP]}
        found = 0.0
        for part, lines in parts.items():
            with tempfile.NamedTemporaryFile(suffix=".jsonl") as queries:
                Path(queries.name).write_bytes(b"\n".join(lines))
                report = signalbox("eval", "tools", queries.name, "--tools", str(folder / "tools.jsonl"))
            print(f"{folder.name}, {part}: {report}")
            found += report["recall"] * report["queries"]
        print(
            f"{folder.name}, all {len(rows)} rows: recall {found / len(rows):.4f}, dense search {dense_recall(folder):.4f}"
        )


if __name__ == "__main__":
    main()
