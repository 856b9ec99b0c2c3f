"""Ranking quality under default settings. Each set is a folder of corpus.jsonl, queries.jsonl and qrels.tsv."""

import argparse
import json
from pathlib import Path

from knowledge_rig import Project, rows

SETS = ["hotpotqa-100", "xquad-zh", "xquad-en", "mtrag-un-pooled", "scifact"]


def held_out_half(data: Path, into: Path) -> Path:
    """The defaults were tuned on the first, third, … queries of each set. These are the others."""
    queries = rows(data / "queries.jsonl")[1::2]
    ids = {query["_id"] for query in queries}
    header, *judgments = (data / "qrels.tsv").read_text().splitlines(keepends=True)
    (into / "queries.jsonl").write_text("".join(json.dumps(query) + "\n" for query in queries))
    (into / "qrels.tsv").write_text(header + "".join(line for line in judgments if line.split("\t")[0] in ids))
    return into


def report(name: str, project: Project, judged: Path, *options: str) -> None:
    def evaluate(folder: Path) -> tuple[str, dict[str, float], float]:
        files = ["--queries", folder / "queries.jsonl", "--qrels", folder / "qrels.tsv"]
        result = project.run("eval", "retrieval", *files, *options)
        baselines = {method: round(quality["ndcg_at_10"], 3) for method, quality in result["baselines"].items()}
        return (
            f"nDCG@10 {result['ndcg_at_10']:.4f} recall@5 {result['recall_at_5']:.3f}",
            baselines,
            result["milliseconds"],
        )

    (whole, baselines, milliseconds), (half, *_) = evaluate(judged), evaluate(held_out_half(judged, project.folder))
    print(f"{name:30} {whole}; held out: {half}; {milliseconds:.1f} ms; {baselines}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="where versions are kept between runs")
    parser.add_argument("--sets", nargs="*", default=SETS)
    parser.add_argument("--multilingual", help="a multilingual embedder's name or folder")
    parser.add_argument("--reranker", help="a cross-encoder's name or folder")
    arguments = parser.parse_args()
    data, work = arguments.data.resolve(), arguments.work

    for name in arguments.sets:
        reranker = arguments.reranker and {"model": arguments.reranker, "deadline_ms": 60_000}
        project = Project(work / name, sources=[data / name / "corpus.jsonl"], reranker=reranker)
        report(name, project, data / name)
        if name == "hotpotqa-100":
            report("  second hop", project, data / name, "--second-hop")
        if reranker and name in ("hotpotqa-100", "scifact"):
            report("  reranked", project, data / name, "--rerank")
    for passages in ["xquad-en", "xquad-zh"] if arguments.multilingual else []:
        sources = [data / passages / "corpus.jsonl"]
        project = Project(work / f"multilingual-{passages}", sources=sources, embedder=arguments.multilingual)
        report(f"multilingual: zh on {passages}", project, data / "xquad-zh")


if __name__ == "__main__":
    main()
