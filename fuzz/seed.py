"""Fills the fuzz targets' corpora with valid inputs to start from. The bundle is one that the real compiler made."""

import json
import os
import subprocess
import tempfile
import urllib.request
from pathlib import Path

CORPUS = Path(__file__).with_name("corpus")
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"phone": 13800138000}'}}
ASKED = {"role": "user", "content": [{"type": "text", "text": "卡号4111 1111 1111 1111"}, {"type": "image_url"}]}
BODIES = [
    {
        "max_tokens": 5,
        "tools": [CALL],
        "messages": [
            {"role": "system", "content": "s"},
            ASKED,
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "a", "content": "ab " * 200},
            ASKED,
        ],
    },
    {
        "instructions": "s",
        "input": [
            ASKED,
            {"type": "function_call", "call_id": "a"},
            {"type": "function_call_output", "call_id": "a", "output": "ab " * 200},
            ASKED,
        ],
    },
    {
        "system": [{"type": "text", "text": "s"}],
        "messages": [
            ASKED,
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "t", "signature": "s"}, {"type": "tool_use", "id": "a"}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ab " * 200}]},
            ASKED,
        ],
    },
]
EVENTS = b'\x07data: {"delta":{"content":"a"}}\r\n\r\ndata: {"usage":{"prompt_tokens":1,"output_tokens":2}}\n\n'
# Byte-level vocabularies spell the bytes that are not printable with the characters from U+0100 on.
BYTES = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 256 + 68)]]
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    "model": {"type": "BPE", "vocab": {text: at for at, text in enumerate([*BYTES, "or"])}, "merges": [["o", "r"]]},
}
CONFIG = {
    "upstreams": {
        "a": {"url": "http://127.0.0.1:9", "tokenizer": "tokenizer.json", "context_window": 30, "mask": "all"}
    },
    "guards": {"deny": ["secret"]},
    "rewrite": {"glossary": {"2fa": "two-factor"}},
    "intents": {
        "encoder": "none",
        "examples": {"refund": ["refund"], "hello": ["hi"]},
        "rules": {"order": r"^order (?<n>\d+)"},
    },
    "routes": [{"intent": "refund", "upstream": "a", "prompt": "p"}, {"upstream": "a"}],
}


def bundle() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "signalbox.yaml").write_text(json.dumps(CONFIG))
        Path(folder, "tokenizer.json").write_text(json.dumps(TOKENIZER))
        command = [os.environ["SIGNALBOX"], "serve", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            command, cwd=folder, env={**os.environ, "SIGNALBOX_TOKEN": "t"}, stdout=subprocess.PIPE, text=True
        ) as sidecar:
            try:
                url = next(iter(sidecar.stdout or [])).split()[-1]

                def get(path: str) -> bytes:
                    request = urllib.request.Request(f"{url}/v1/filter/{path}", headers={"authorization": "Bearer t"})
                    return bytes(urllib.request.urlopen(request, timeout=10).read())

                return b"".join(
                    get(f"chunks/{part['chunks'][0]}") + b"<<PART>>" for part in json.loads(get("bundle"))["parts"]
                )
            finally:
                sidecar.kill()


def main() -> None:
    # A body's first byte picks the API and turns every option on, and its second is half the window.
    bodies = [bytes([120 + api, 120]) + json.dumps(body).encode() for api, body in enumerate(BODIES)]
    for target, seeds in [("body", bodies), ("events", [EVENTS]), ("bundle", [bundle()])]:
        (CORPUS / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (CORPUS / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
