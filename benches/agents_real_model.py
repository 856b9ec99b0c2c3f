"""One grounded, streamed answer from a real model through the tool loop, with Signalbox's count beside the server's.

Usage: agents_real_model.py URL, where URL is a llama.cpp server that runs SmolLM2-135M-Instruct.
"""

import json
import subprocess
import sys
import time

import openai
from rig import ROOT, SIGNALBOX, Rig

QUESTION = "How long does a refund take?"


def main() -> None:
    with Rig() as rig:
        model = {"url": sys.argv[1], "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct", "context_window": 2048}
        route = {"upstream": "smol", "knowledge": "handbook", "prompt": "Answer from the passages.", "loop": {}}
        config = {
            "upstreams": {"smol": model, "builtin": {"url": "builtin"}},
            "knowledge": {"handbook": {"sources": [str(ROOT / "examples/helpdesk/docs/en")]}},
            "routes": [{"requested_model": ["smol", "auto"], **route}, {"upstream": "builtin"}],
        }
        path = rig.config("real", config)
        explain = [SIGNALBOX, "explain", "-c", str(path), "--json", QUESTION]
        counted = json.loads(subprocess.run(explain, check=True, capture_output=True).stdout)["tokens"]
        client = openai.OpenAI(base_url=rig.envoy(path, rig.sidecar(path), "single").url + "/v1", api_key="none")
        started = time.monotonic()
        with client.chat.completions.stream(
            model="smol", messages=[{"role": "user", "content": QUESTION}], temperature=0, max_tokens=200
        ) as events:
            arrivals = [time.monotonic() - started for event in events if event.type == "content.delta"]
            reply = events.get_final_completion()
        report = {
            "answer": reply.choices[0].message.content,
            "pieces": len(arrivals),
            "first_piece_s": arrivals[0],
            "last_piece_s": arrivals[-1],
            "counted": counted,
            "prompt_tokens": reply.usage and reply.usage.prompt_tokens,
        }
        print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
