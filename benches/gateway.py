"""The baseline: the same job as a FastAPI gateway, with int8 MiniLM, a linear head and the model's tokenizer.

The head's weights are random, because only its cost is measured. Usage: gateway.py PORT UPSTREAM_URL INTENTS
"""

import json
import sys
import unicodedata
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request, Response
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from workload import SMOL

ENCODER = "Xenova/all-MiniLM-L6-v2"
WINDOW, TOKENS_A_MESSAGE = 4096, 5


def create(upstream: str, intents: int) -> FastAPI:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    encoder = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model_quantized.onnx"), options)
    word_pieces = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json")).compile()
    counter = Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json")).compile()
    head = np.random.default_rng(0).standard_normal((384, intents), dtype=np.float32)

    def classify(text: str) -> int:
        ids = np.array([word_pieces.encode(unicodedata.normalize("NFKC", text), padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return int((encoder.run(None, inputs)[0][0].mean(axis=0) @ head).argmax())

    def trim(messages: list[dict[str, str]], budget: int) -> list[dict[str, str]]:
        counts = [len(counter.encode(message["content"]).ids) + TOKENS_A_MESSAGE for message in messages]
        while sum(counts) > budget and len(messages) > 3:
            del messages[1:3], counts[1:3]
        return messages

    @asynccontextmanager
    async def connect(app: FastAPI) -> AsyncIterator[None]:
        async with aiohttp.ClientSession() as app.state.client:
            yield

    app = FastAPI(lifespan=connect)

    async def chat(request: Request) -> Response:
        body = json.loads(await request.body())
        headers = {"x-intent": str(classify(body["messages"][-1]["content"]))}
        body["messages"] = trim(body["messages"], WINDOW - body["max_tokens"])
        async with app.state.client.post(upstream + request.url.path, json=body, headers=headers) as reply:
            return Response(await reply.read(), reply.status, headers, "application/json")

    app.add_api_route("/v1/chat/completions", chat, methods=["POST"])
    return app


if __name__ == "__main__":
    uvicorn.run(create(sys.argv[2], int(sys.argv[3])), port=int(sys.argv[1]), log_level="error", access_log=False)
