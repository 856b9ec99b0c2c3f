"""Search beside LanceDB and faiss-cpu with bm25s, on one core; then edits and swaps on a folder of documents."""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import bm25s
import faiss
import lancedb
import numpy as np
import onnxruntime
import Stemmer
from huggingface_hub import hf_hub_download
from knowledge_rig import DIMENSIONS, FIXED_POINT, Json, Project, Sidecar, Vectors, rows, show
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
SECONDS, ROUNDS = 4, 7

Search = Callable[[str], object]


class Embedder:
    """The same int8 model, on one thread and without padding."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"), options)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()

    def __call__(self, text: str) -> Vectors:
        ids = np.array([self.tokenizer.encode(text, padding=None, truncation=Truncation(256)).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self.session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(vector / np.linalg.norm(vector), np.float32)


def lance(embed: Embedder, texts: list[str], vectors: Vectors, folder: str) -> Search:
    data = [{"text": text, "vector": vector} for text, vector in zip(texts, vectors, strict=True)]
    table = lancedb.connect(folder).create_table("documents", data)
    table.create_index("text", config=lancedb.index.FTS())
    return lambda query: table.search(query_type="hybrid").vector(embed(query)).text(query).limit(10).to_arrow()


def faiss_with_bm25s(embed: Embedder, texts: list[str], vectors: Vectors) -> Search:
    stemmer, keywords, dense = Stemmer.Stemmer("english"), bm25s.BM25(), faiss.IndexFlatIP(DIMENSIONS)
    keywords.index(bm25s.tokenize(texts, stemmer=stemmer, show_progress=False), show_progress=False)
    dense.add(vectors)

    def search(query: str) -> list[str]:
        terms = bm25s.tokenize(query, stemmer=stemmer, show_progress=False)
        (by_words, word_scores), (cosines, by_vector) = (
            keywords.retrieve(terms, k=40, show_progress=False),
            dense.search(embed(query)[None], 40),
        )
        fused = np.zeros(len(texts), np.float32)
        for found, scores in [(by_words[0], word_scores[0]), (by_vector[0], cosines[0])]:
            fused[found] += (scores - scores[-1]) / (scores[0] - scores[-1] + 1e-9)
        candidates = np.union1d(by_words[0], by_vector[0])
        return [texts[row] for row in candidates[np.argsort(-fused[candidates])[:10]]]

    return search


def per_second(search: Callable[[Any], object], queries: list[Any]) -> float:
    start = time.perf_counter()
    for query in queries:
        search(query)
    return len(queries) / (time.perf_counter() - start)


def compare(project: Project, texts: list[str], vectors: Vectors, queries: list[str]) -> None:
    embed = Embedder()
    os.sched_setaffinity(0, {0})
    faiss.omp_set_num_threads(1)
    bodies = [{"query": query, "k": 10} for query in queries]
    with project.serve("0") as sidecar, tempfile.TemporaryDirectory() as folder:
        peers: dict[str, Search] = {
            "LanceDB hybrid": lance(embed, texts, vectors, folder),
            "faiss-cpu + bm25s": faiss_with_bm25s(embed, texts, vectors),
            "embedding alone": embed,
        }
        # They take turns, so that a slow spell of the machine falls on all of them.
        rounds = [
            [sidecar.throughput(bodies, 1, 2, "1").per_second, *(per_second(peer, queries) for peer in peers.values())]
            for _ in range(ROUNDS)
        ]
    ours, *others = np.median(rounds, axis=0)
    show("Signalbox over HTTP", ours, "/s")
    for name, theirs in zip(peers, others, strict=True):
        show(f"{name}, in process", theirs, f"/s (Signalbox {ours / theirs:.2f}x)")

    chunks = np.fromfile(project.version_folder() / "vectors.i16", np.int16).reshape(-1, DIMENSIONS) / np.float32(
        FIXED_POINT
    )
    query_vectors = np.array([embed(query) for query in queries])
    show(f"vector index, 40 of {len(chunks)} rows", project.time_vector_index(query_vectors, 40), "µs")
    for factory in ["Flat", "SQ8"]:
        index = faiss.index_factory(DIMENSIONS, factory, faiss.METRIC_INNER_PRODUCT)
        index.train(chunks)
        index.add(chunks)
        rate = max(per_second(partial(index.search, k=40), list(query_vectors[:, None])) for _ in range(3))
        show(f"the faiss-cpu wheel's {factory}", 1e6 / rate, "µs")
    os.sched_setaffinity(0, {0, 1})


def edit_until_found(sidecar: Sidecar, page: Path, original: str) -> float:
    marker, start = f"marker{time.time_ns()}", time.monotonic()
    page.write_text(f"{original}\n\n## Note\n\nThis is {marker}.\n")
    while not any(marker in hit["text"] for hit in sidecar.search(query=marker, k=3)["hits"]):
        time.sleep(0.02)
    return time.monotonic() - start


def edits(project: Project, page: Path, bodies: list[Json], swaps: int, seconds: int) -> None:
    """Edits `page` again and again: idle, and then while wrk keeps both cores full."""
    original = page.read_text()
    try:
        with project.serve("0,1") as sidecar, ThreadPoolExecutor() as pool:
            show(
                "edit to searchable, slowest of 5",
                max(edit_until_found(sidecar, page, original) for _ in range(5)),
                "s",
            )
            calm = sidecar.throughput(bodies, SECONDS, 8, "0,1")
            show("full load", calm.per_second, f"/s, p99 {calm.p99_ms:.1f} ms")
            load, waits = pool.submit(sidecar.load, bodies, seconds, 8, "0,1"), list[float]()
            while not load.done() and len(waits) < swaps:
                waits.append(edit_until_found(sidecar, page, original))
            busy, during = load.result(), int(np.searchsorted(np.cumsum(waits), seconds))
            show("full load while building", busy.per_second, f"/s, p99 {busy.p99_ms:.1f} ms")
            show(f"failures among {busy.requests} requests and {during} swaps", busy.failures)
            show("edit to searchable under full load, median", float(np.median(waits)), "s")
    finally:
        page.write_text(original)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["build", "compare", "edits", "swaps"])
    parser.add_argument("data", type=Path, help="holds scifact and docs-apisix")
    parser.add_argument("work", type=Path, help="where versions and vectors are kept between runs")
    arguments = parser.parse_args()
    data, work = arguments.data.resolve(), arguments.work
    scifact = Project(work / "scifact", sources=[data / "scifact/corpus.jsonl"])
    docs = Project(work / "apisix", sources=["docs/en", "docs/zh"])
    few_docs = Project(work / "apisix-terminology", sources=["docs"])
    texts = [f"{row['title']}\n{row['text']}" for row in rows(data / "scifact/corpus.jsonl")]
    queries = [row["text"] for row in rows(data / "scifact/queries.jsonl")]
    bodies = [{"query": query, "k": 10} for query in queries]
    match arguments.step:
        case "build":
            shutil.copytree(data / "docs-apisix", docs.folder / "docs", dirs_exist_ok=True)
            shutil.copytree(data / "docs-apisix/en/terminology", few_docs.folder / "docs", dirs_exist_ok=True)
            for project in [scifact, docs, few_docs]:
                project.run("kb", "build")
            if not (work / "peer-vectors.npy").exists():
                np.save(work / "peer-vectors.npy", list(map(Embedder(), texts)))
        case "compare":
            compare(scifact, texts, np.load(work / "peer-vectors.npy"), queries)
        case "edits":
            edits(docs, docs.folder / "docs/en/plugins/limit-req.md", bodies, 50, 12)
        case "swaps":
            edits(few_docs, few_docs.folder / "docs/route.md", bodies, 60, 25)


if __name__ == "__main__":
    main()
