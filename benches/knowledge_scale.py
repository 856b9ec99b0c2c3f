"""A million chunks through the real binary: recall, hybrid searches a second, memory and restart.

Text and vectors are synthetic. Chunks fall into topics and subtopics, which share a direction and some words; the
other words follow Zipf's law. Vectors come from a local embedding server, and each search brings its own.
"""

import argparse
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import faiss
import numpy as np
from knowledge_rig import DIMENSIONS, Json, Project, Vectors, show
from numpy.typing import NDArray

TOPICS, SUBTOPICS, VOCABULARY = 1_000, 20_000, 300_000
COMMON_WORDS, TOPIC_WORDS, QUERY_WORDS = 48, 12, 6
QUERIES, BATCH = 2_000, 50_000

Indexes = NDArray[np.int64]


class World:
    """The distribution that chunks and queries are drawn from."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(1)
        self.centres = 0.5 * self.directions(TOPICS)[np.arange(SUBTOPICS) % TOPICS] + 0.5 * self.directions(SUBTOPICS)
        self.spellings = np.full((VOCABULARY, 8), ord(" "), np.uint8)
        self.spellings[:, :7] = self.random.integers(ord("a"), ord("z") + 1, (VOCABULARY, 7))
        self.topic_words = self.random.integers(1_000, VOCABULARY, (TOPICS, 100))

    def directions(self, count: int) -> Vectors:
        """As in real embeddings, some dimensions vary much more than others."""
        spread = (np.arange(DIMENSIONS, dtype=np.float32) + 20) ** -0.5
        return unit(self.random.standard_normal((count, DIMENSIONS), np.float32) * spread)

    def vectors(self, subtopics: Indexes, noise: float) -> Vectors:
        return unit(self.centres[subtopics] + noise * self.directions(len(subtopics)))

    def texts(self, subtopics: Indexes, common: int, topical: int) -> list[str]:
        """Ranks start at 50, past the stop words, so the most frequent word is in a tenth of the chunks."""
        ranks = (50 * (VOCABULARY / 50) ** self.random.random((len(subtopics), common))).astype(np.int64)
        own = self.topic_words[subtopics[:, None] % TOPICS, self.random.integers(0, 100, (len(subtopics), topical))]
        words = self.random.permuted(np.hstack([ranks, own]), axis=1)
        return [row.tobytes().decode() for row in self.spellings[words]]


def unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def generate(work: Path, chunks: int) -> None:
    """Writes the corpus, its vectors as bytes, and queries with their exact ten nearest chunks."""
    world, exact = World(), faiss.ResultHeap(QUERIES // 4, 10, keep_max=True)
    asked = world.random.integers(0, SUBTOPICS, QUERIES)
    query_vectors = world.vectors(asked, 1.0).round(4)
    with (work / "corpus.jsonl").open("w") as corpus, (work / "vectors.i8").open("wb") as vectors:
        for start in range(0, chunks, BATCH):
            subtopics = world.random.integers(0, SUBTOPICS, min(BATCH, chunks - start))
            values = np.rint(world.vectors(subtopics, 0.7) * 200).clip(-127, 127).astype(np.int8)
            values.tofile(vectors)
            scores, nearest = faiss.knn(
                query_vectors[: exact.nq], unit(values.astype(np.float32)), 10, faiss.METRIC_INNER_PRODUCT
            )
            exact.add_result(scores, nearest + start)
            texts = enumerate(world.texts(subtopics, COMMON_WORDS, TOPIC_WORDS), start)
            corpus.writelines(f'{{"_id": "{number}", "text": "{number} {text}"}}\n' for number, text in texts)
    exact.finalize()
    queries = zip(world.texts(asked, QUERY_WORDS - 2, 2), query_vectors.astype(float).round(4).tolist(), strict=True)
    bodies = [{"query": text, "vector": vector, "k": 10} for text, vector in queries]
    (work / "queries.json").write_text(json.dumps({"bodies": bodies, "exact": exact.I.tolist()}))


def start_embedding_server(work: Path, port: int) -> None:
    """Answers with the vector of the chunk whose number starts the text, and with a random one for any other text."""
    vectors = np.memmap(work / "vectors.i8", np.int8, "r").reshape(-1, DIMENSIONS)
    numerals = np.frombuffer(b"".join(b"%4d," % value for value in [*range(128), *range(-128, 0)]), "S5")

    def embedding(text: str) -> bytes:
        first = text.partition(" ")[0]
        vector = (
            vectors[int(first)] if first.isdigit() else np.random.default_rng(len(text)).integers(-9, 9, DIMENSIONS)
        )
        return b'{"embedding": [%s]}' % numerals[vector].tobytes()[:-1]

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            body = b'{"data": [%s]}' % b",".join(map(embedding, texts))
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))

    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever, daemon=True).start()


def measure(project: Project) -> None:
    queries = json.loads((project.folder / "queries.json").read_text())
    bodies: list[Json] = queries["bodies"]
    with project.serve("0,1") as sidecar:
        sidecar.search(**bodies[0])
        show("restart, to the first answer", time.monotonic() - sidecar.started, "s")
        recalled = [
            len({int(hit["doc_id"]) for hit in sidecar.search(**body, weight=0)["hits"]} & set(exact))
            for body, exact in zip(bodies, queries["exact"], strict=False)
        ]
        show("vector recall@10 against exact search", float(np.mean(recalled)) / 10)
        load = sidecar.throughput(bodies, 8, 8, "0,1")
        show("hybrid searches over HTTP, two cores shared with wrk", load.per_second, "/s")
        show("  p99", load.p99_ms, "ms")
        show("peak resident memory", sidecar.peak_megabytes(), "MB")

    vectors = np.array([body["vector"] for body in bodies], np.float32)
    show("vector index, 40 rows, with 160 scored again", project.time_vector_index(vectors, 40), "µs")
    faiss.omp_set_num_threads(1)
    index, fastest = faiss.read_index(str(project.version_folder() / "vectors.faiss")), float("inf")
    for _ in range(3):
        start = time.perf_counter()
        for vector in vectors:
            index.search(vector[None], 160)
        fastest = min(fastest, time.perf_counter() - start)
    show("the faiss-cpu wheel on the same file, 160 rows", 1e6 * fastest / len(vectors), "µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["build", "measure"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--chunks", type=int, default=1_000_000)
    parser.add_argument("--port", type=int, default=18_731, help="of the embedding server")
    arguments = parser.parse_args()
    embedder = {"url": f"http://127.0.0.1:{arguments.port}", "model": "synthetic", "dimensions": DIMENSIONS}
    project = Project(arguments.work, sources=["corpus.jsonl"], embedder=embedder)
    if not (project.folder / "queries.json").exists():
        generate(project.folder, arguments.chunks)
    start_embedding_server(project.folder, arguments.port)
    if arguments.step == "measure":
        return measure(project)
    start = time.monotonic()
    show("chunks", project.run("kb", "build")["base"]["chunks"])
    show("build", time.monotonic() - start, "s")


if __name__ == "__main__":
    main()
