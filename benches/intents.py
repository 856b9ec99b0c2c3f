"""Intent accuracy, rewrite quality and their cost. docs/benchmarks/intents.md describes the data and the method."""

import argparse
import itertools
import json
import math
import random
import re
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from rig import CHAT_PATH, REPLY, SIGNALBOX, Rig, make_cold_cache, post

Row = dict[str, Any]
UPSTREAMS = {"model": {"url": "builtin"}}


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(rig: Rig, name: str, rows: Iterable[Row]) -> Path:
    path = rig.folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def run(rig: Rig, sections: Row, *arguments: object, cache: Path | None = None) -> Any:
    config = rig.config("signalbox", {"upstreams": UPSTREAMS, **sections})
    environment = {**rig.env, **({"SIGNALBOX_CACHE": str(cache)} if cache else {})}
    command = [SIGNALBOX, *map(str, arguments), "-c", str(config), "--json"]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def show(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{100 * cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def user(text: str) -> Row:
    return {"role": "user", "content": text}


def in_scope(path: Path) -> list[Row]:
    return [row for row in read(path) if row["label"] != "oos"]


def splits(data: Path, name: str, examples: str, validation: bool) -> tuple[list[Row], list[Row]]:
    """Rows to train on, none of them out of scope, and rows to measure on."""
    train, every = in_scope(data / name / f"{examples}.jsonl"), read(data / name / "train.jsonl")
    if not validation:
        return train, read(data / name / "test.jsonl")
    if (data / name / "val.jsonl").exists():
        return train, read(data / name / "val.jsonl") + [row for row in every if row["label"] == "oos"]
    few = {row["text"].lower() for row in read(data / name / "train_10shot.jsonl")}
    held_out = [row for row in every if row["text"].lower() not in few][::4]
    return [row for row in train if row not in held_out], held_out


def accuracy(rig: Rig, options: argparse.Namespace) -> None:
    """First with no `other`, on in-scope rows. Then as configured by default, and after an unrelated question."""
    show(
        "data",
        "closed: filter",
        "funnel",
        "left",
        "default: in scope",
        "likeliest",
        "oos recall",
        "left",
        "ECE",
        "after",
    )
    keys = ["in_scope_accuracy", "closed_set_accuracy", "out_of_scope_recall", "left_filter", "calibration_error"]
    for name, examples in itertools.product(["clinc150", "banking77"], ["train_10shot", "train"]):
        train, test = splits(options.data, name, examples, options.validation)
        known, chance = [row for row in test if row["label"] != "oos"], random.Random(0)
        switched = [{**row, "history": [user(chance.choice(known)["text"])]} for row in known]
        intents = {"examples": str(write(rig, "train", train))}
        closed, usual, after = (
            run(rig, {"intents": {**intents, "thresholds": thresholds}}, "eval", "intents", write(rig, "test", rows))
            for thresholds, rows in [({"accept": 0}, known), ({}, test), ({}, switched)]
        )
        closed_set = closed["filter_alone"]["accuracy"], closed["accuracy"], closed["left_filter"]
        show(f"{name} {examples}", *closed_set, *map(usual.get, keys), after["accuracy"])


def chinese(rig: Rig, options: argparse.Namespace) -> None:
    folder, dialogues, rows = options.data / "crosswoz-zh", defaultdict[str, list[Row]](list), []
    for row in read(folder / "test.jsonl"):
        rows.append({**row, "history": list(dialogues[row["dialog"]])})
        dialogues[row["dialog"]].append(user(row["text"]))
    tests = {"no history": folder / "test.jsonl", "history": write(rig, "dialogues", rows)}
    show("encoder", "input", "filter", "funnel", "left")
    for encoder in ["Xenova/all-MiniLM-L6-v2", options.multilingual]:
        for kind, test in tests.items():
            sections = {"intents": {"examples": str(folder / "train.jsonl"), "encoder": encoder}}
            found = run(rig, sections, "eval", "intents", test)
            show(encoder, kind, found["filter_alone"]["accuracy"], found["accuracy"], found["left_filter"])


def rewrite(rig: Rig, options: argparse.Namespace) -> None:
    cast, canard = (read(options.data / name / "turns.jsonl") for name in ["cast2019", "canard"])
    unseen = {
        "cast2019": [row for row in cast if int(row["id"].split("_")[0]) % 3],
        "canard": canard[len(canard) // 4 :],
    }
    show("data", "rows", "unchanged", "rewritten", "left alone")
    for name, every in [("cast2019", cast), ("canard", canard)]:
        for part, rows in [("all", every), ("not tuned on", unseen[name])]:
            found = run(rig, {}, "eval", "rewrite", write(rig, "turns", rows))
            show(name, part, f"{found['unchanged_token_f1']:.3f}", f"{found['token_f1']:.3f}", found["left_alone"])


class Reader(BaseHTTPRequestHandler):
    """A model server that answers with the sources of the passages that it was given."""

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        sources = re.findall(r'<passage n="\d+" source="(.*?)">', "".join(it["content"] for it in body["messages"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({**json.loads(REPLY), "sources": sources}).encode())

    def log_message(self, *_: object) -> None:
        pass


def retrieval(rig: Rig, options: argparse.Namespace) -> None:
    """Through Envoy, scoring the passages that reach the model."""
    folder, relevant = options.data / "mtrag-un-pooled", defaultdict(set)
    for line in (folder / "qrels.tsv").read_text().splitlines()[1:]:
        relevant[line.split("\t")[0]].add(line.split("\t")[1])
    reader = rig.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Reader))
    threading.Thread(target=reader.serve_forever, daemon=True).start()
    rig.callback(reader.shutdown)
    sections = {
        "upstreams": {"model": {"url": f"http://127.0.0.1:{reader.server_port}"}},
        "knowledge": {"corpus": {"sources": [str(folder / "corpus.jsonl")]}},
        "routes": [{"upstream": "model", "knowledge": "corpus", "retrieval": {"k": 30, "min_relevance": 0}}],
    }
    config = rig.config("retrieval", sections)
    url = rig.envoy(config, rig.sidecar(config), "single").url + CHAT_PATH

    def ndcg(query: Row, messages: list[Row]) -> float:
        sources = json.loads(post(url, json.dumps({"messages": messages}).encode()))["sources"]
        gains, wanted = [1 / math.log2(rank + 2) for rank in range(10)], relevant[query["_id"]]
        return sum(gain for gain, it in zip(gains, dict.fromkeys(sources), strict=False) if it in wanted) / sum(
            gains[: len(wanted)]
        )

    def joined(query: Row) -> list[Row]:
        asked = [turn["content"] for turn in query["history"] if turn["role"] == "user"]
        return [user(" ".join([*asked[-1:], query["text"]]))]

    ways: dict[str, Callable[[Row], list[Row]]] = {
        "last turn alone": lambda query: [user(query["text"])],
        "joined to the previous turn": joined,
        "Signalbox": lambda query: [*query["history"], user(query["text"])],
    }
    queries = read(folder / "queries.jsonl")
    switched = [
        {**query, "history": other["history"]}
        for query, other in zip(queries, queries[100:] + queries[:100], strict=True)
    ]
    show("query", "all", "not tuned on", "after another conversation")
    for name, messages in ways.items():
        scores = [ndcg(query, messages(query)) for query in queries]
        unseen = [score for at, score in enumerate(scores) if at % 3]
        after = [ndcg(query, messages(query)) for query in switched]
        show(name, *(f"{statistics.mean(part):.3f}" for part in [scores, unseen, after]))


def fitting(rig: Rig, options: argparse.Namespace) -> None:
    """With the encoder and ONNX Runtime already downloaded, and nothing else cached."""
    rows, cache = in_scope(options.data / "clinc150/train.jsonl"), rig.folder / "cache"
    make_cold_cache(cache)
    edited = [*rows, {"text": "is my savings account overdrawn", "label": "balance"}]
    for name, examples in [("cold", rows), ("nothing changed", rows), ("one example added", edited)]:
        sections = {"intents": {"examples": str(write(rig, "train", examples))}}
        start = time.monotonic()
        run(rig, sections, "check", cache=cache)
        show(name, f"{time.monotonic() - start:.2f} s")


def speed(rig: Rig, options: argparse.Namespace) -> None:
    """Envoy's CPU time a request, less that for the same bytes with the text in a system message, which is not read."""
    train, test = (in_scope(options.data / f"clinc150/{split}.jsonl") for split in ["train", "test"])
    chance = random.Random(0)
    words = [row["text"].split() for row in chance.sample(test, 2000)]
    texts = [" ".join((start + end + start + end)[:25]) for start, end in itertools.pairwise(words)]
    texts = [text for text in texts if len(text.split()) == 25]
    earlier = [user("how do i change the pin of my visa card"), {"role": "assistant", "content": "In the app."}]
    loads = {
        "25 words": [[user(text)] for text in texts],
        "25 words after a turn": [[*earlier, user(text)] for text in texts],
        "a follow-up": [[*earlier, user(text)] for text in ["and for my amex?", "how long does it take?"]],
        "25 words after 20 KB": [[user("A line of the log, and another. " * 640 + text)] for text in texts[:100]],
    }
    tenfold = [{**row, "label": f"{row['label']}{at % 10}"} for at, row in enumerate(train)]
    model = rig.nginx()
    examples, aliases, rules = (tenfold, 100_000, 50) if options.tenfold else (train, 100, 2)
    glossary = write(rig, "glossary", ({"alias": f"system {at}x", "term": f"service-{at}"} for at in range(aliases)))
    patterns = {f"ticket{at}": rf"(?i)^where is ticket{at} #?(?<id>\d{{8,}})\W*$" for at in range(rules)}
    sections = {
        "upstreams": {"model": {"url": model.url}},
        "intents": {"examples": str(write(rig, "train", examples)), "rules": patterns, "priority": True, "sidecar_share": 0},
        "rewrite": {"glossary": str(glossary)},
        "routes": [{"upstream": "model"}],
    }  # fmt: skip
    config = rig.config("speed", sections)
    envoy = rig.envoy(config, rig.sidecar(config), "single")

    def cost(chats: list[list[Row]]) -> float:
        before = envoy.cpu_seconds()
        load = rig.wrk(envoy.url + CHAT_PATH, [json.dumps({"messages": chat}) for chat in chats], options.seconds)
        assert load.failures == 0
        return (envoy.cpu_seconds() - before) * 1e6 / (load.per_second * int(options.seconds))

    for kind, chats in loads.items():
        unread = [[*({**turn, "role": "system"} for turn in chat), user("")] for chat in chats]
        with_it, without = (min(costs) for costs in zip(*((cost(chats), cost(unread)) for _ in range(2)), strict=True))
        show(
            kind,
            f"{with_it - without:.0f} µs",
            f"of {with_it:.0f} µs",
            f"Envoy holds {envoy.megabytes():.0f} MB",
        )


def main() -> None:
    parts = {part.__name__: part for part in [accuracy, chinese, rewrite, retrieval, fitting, speed]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda name: Path(name).resolve(), help="the folder of data sets")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--multilingual", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    parser.add_argument("--seconds", type=int, default=2, help="the length of each load")
    parser.add_argument("--validation", action="store_true", help="measure accuracy without any test row, for tuning")
    parser.add_argument("--tenfold", action="store_true", help="time 1,500 intents and 100,000 aliases")
    options = parser.parse_args()
    for name in options.parts:
        with Rig() as rig:
            parts[name](rig, options)


if __name__ == "__main__":
    main()
