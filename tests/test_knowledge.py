"""Knowledge through the command line, the sidecar's API and Envoy, with real crashes and a real S3 server."""

import json
import platform
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import onnx
import pytest
from harness import Up, Upstream, chat, free_port, request, signalbox, wait_for, write_files
from harness.stack import BINARY, Stack
from tokenizers import Tokenizer

HANDBOOK = {
    "docs/refunds.md": "# Refunds\n\nA refund reaches your card within five working days.\n",
    "docs/shipping.md": "# Shipping\n\nParcels leave the warehouse every morning.\n",
    "docs/errors.md": "# Errors\n\nORA-01555 means that a snapshot is too old.\n",
}
API = "/v1/knowledge/handbook"


def config(**knowledge):
    return {
        "upstreams": {"model": {"url": "http://127.0.0.1:9"}},
        "knowledge": {"handbook": {"sources": ["docs"], **knowledge}},
    }


class Sidecar(Stack):
    """`signalbox serve` alone."""

    def start(self):
        self.process = self.spawn_until_ready("serve", "--listen", f"127.0.0.1:{self.sidecar_port}")

    def crash(self):
        self.process.kill()
        self.process.wait()

    def search(self, query, headers=None, **options):
        reply = self.api(f"{API}/search", {"query": query, **options}, headers)
        assert reply.status == 200, reply.body
        return reply.json

    def holds(self, text, headers=None):
        return any(text in hit["text"] for hit in self.search(text, headers)["hits"])

    def version(self):
        return self.search("any")["version"]

    def upsert(self, doc_id, text, query="", headers=None):
        return self.api(f"{API}/documents{query}", {"documents": [{"id": doc_id, "text": text}]}, headers)


def kb(folder, *arguments, succeeds=True):
    done = signalbox("kb", *arguments, "-c", folder / "signalbox.yaml", "--json")
    assert (done.returncode == 0) == succeeds, done.stderr
    return json.loads(done.stdout) if succeeds else done.stderr


def stored(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def sidecar(tmp_path):
    with Sidecar(tmp_path, config(), HANDBOOK) as running:
        yield running


def test_search_answers_as_the_contract_says_and_refuses_what_is_wrong(sidecar):
    found = sidecar.search('money back: {0} -x "open', k=2)
    assert len(found["hits"]) == 2
    hit = found["hits"][0]
    assert (hit["doc_id"], hit["title"], hit["lines"]) == ("docs/refunds.md", "Refunds", [3, 3])
    assert sidecar.api(f"{API}/chunks/{hit['chunk_id']}?version={found['version']}").json["text"] == hit["text"]
    assert [hit["doc_id"] for hit in sidecar.search("ORA-01555", passages=True)["hits"]] == ["docs/errors.md"]
    for body, status, cause in [
        ({"query": "x", "k": 0}, 400, "`k`"),
        ({"query": "x", "kk": 1}, 400, "kk"),
        ({"query": "x", "weight": 7}, 400, "from 0 to 1"),
        ({"query": "x", "vector": [1]}, 400, "384"),
        ({"query": "x", "version": "../x"}, 404, "not kept"),
    ]:
        reply = sidecar.api(f"{API}/search", body)
        assert reply.status == status and cause in reply.error, body
    assert "`handbook`" in sidecar.api("/v1/knowledge/handbok/search", {"query": "x"}).error
    assert request(f"{sidecar.sidecar_url}{API}/documents", {"documents": []}).status == 401


def test_an_acknowledged_write_survives_a_crash_and_erasure_leaves_no_trace(sidecar):
    assert sidecar.upsert("people/ada", "Quillfeather owes 40").status == 202
    assert sidecar.api(f"{API}/documents/a/b.html", b"<h1>Vouchers</h1>Never expire", method="PUT").status == 202
    sidecar.crash()
    sidecar.start()
    assert sidecar.holds("Quillfeather") and sidecar.holds("Never expire")
    assert "bad.pdf" in sidecar.api(f"{API}/documents/bad.pdf", b"junk", method="PUT").error
    assert sidecar.api(f"{API}/documents/typo", method="DELETE").status == 404

    deleted = sidecar.api(f"{API}/documents/people/ada?wait=true", method="DELETE")
    assert (deleted.status, deleted.json["version"]) == (200, sidecar.version())
    assert not sidecar.holds("Quillfeather") and stored(sidecar.folder, "Quillfeather")
    kb(sidecar.folder, "erase", "people/ada")
    assert not stored(sidecar.folder, "Quillfeather")


def test_a_running_sidecar_follows_edits_and_the_command_line(sidecar):
    first = sidecar.version()
    write_files(sidecar.folder, {"docs/refunds.md": "# Refunds\n\nRefunds are instant."})
    wait_for(lambda: sidecar.holds("instant"))
    assert [key["id"] for key in kb(sidecar.folder, "diff")["changed"]] == ["docs/refunds.md"]
    kb(sidecar.folder, "rollback")
    wait_for(lambda: sidecar.version() == first)
    assert sidecar.upsert("note", "Held back", "?wait=true").status == 202
    assert kb(sidecar.folder, "list")["handbook"]["current"] == first == sidecar.version()
    assert sidecar.api(f"{API}/release", b"").status == 200
    assert sidecar.holds("Held back") and sidecar.holds("instant")
    assert sidecar.samples("signalbox_knowledge_version_info") == [
        ({"knowledge": "handbook", "version": sidecar.version()}, 1)
    ]


def test_a_broken_file_is_named_while_the_last_version_serves(sidecar):
    write_files(sidecar.folder, {"docs/broken.docx": "junk"})
    assert "broken.docx" in wait_for(lambda: sidecar.api(f"{API}/versions").json["build_error"])
    assert sidecar.holds("ORA-01555") and sidecar.metric("signalbox_knowledge_stale") == 1
    assert "broken.docx" in kb(sidecar.folder, "build", succeeds=False)
    checked = signalbox("check", "-c", sidecar.config)
    assert checked.returncode != 0 and "broken.docx" in checked.stdout + checked.stderr


def test_fifty_swaps_under_load_lose_no_request_and_mix_no_versions(tmp_path):
    def edition(number):
        rows = [{"_id": name, "text": f"Price list edition {number}"} for name in "ab"]
        draft = tmp_path / "draft"
        draft.write_text("".join(json.dumps(row) + "\n" for row in rows))
        draft.rename(tmp_path / "docs/prices.jsonl")

    def ask():
        seen = set()
        while not done.is_set():
            found = sidecar.search("price list edition", k=2)
            assert found["hits"][0]["text"] == found["hits"][1]["text"]
            seen.add((found["version"], found["hits"][0]["text"]))
        return seen

    done = Event()
    write_files(tmp_path, HANDBOOK)
    edition(0)
    with Sidecar(tmp_path, config()) as sidecar, ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask) for _ in range(4)]
        try:
            for number in range(1, 51):
                edition(number)
                wait_for(lambda text=f"edition {number}": sidecar.holds(text), 60)
        finally:
            done.set()
        seen = set().union(*(asker.result() for asker in askers))
    assert len(seen) == len({version for version, _ in seen}) >= 45


def test_a_build_that_is_killed_at_any_point_leaves_a_whole_version_serving(tmp_path):
    def edit(number):
        write_files(tmp_path, {f"docs/part{part}.md": f"Marker edition {number}" for part in range(20)})

    def build():
        return subprocess.Popen([BINARY, "kb", "build", "-c", tmp_path / "signalbox.yaml"], stdout=subprocess.DEVNULL)

    def draft_begins(process):
        while process.poll() is None and set(shelf.glob(".draft-*")) <= old_drafts:
            time.sleep(0.001)

    write_files(tmp_path, {"signalbox.yaml": config()})
    shelf, old_drafts = tmp_path / ".signalbox/knowledge/handbook/versions", set()
    edit(0)
    draft_begins(process := build())
    start = time.monotonic()
    assert process.wait() == 0
    duration, interrupted, dice = time.monotonic() - start, 0, random.Random(5)
    for number in range(1, 21):
        edit(number)
        old_drafts = set(shelf.glob(".draft-*"))
        draft_begins(process := build())
        # Half of the kills crowd the end, where the folder is renamed and the head is swapped.
        time.sleep(duration * dice.uniform(0.6 * (number % 2), 1))
        process.kill()
        process.wait()
        current = kb(tmp_path, "list")["handbook"]["current"]
        texts = [hit["text"] for hit in kb(tmp_path, "search", "marker", "-k", 50, "--at", current)["hits"]]
        assert len(texts) == 20 and len(set(texts)) == 1
        interrupted += texts[0] != f"Marker edition {number}"
    assert interrupted > 0
    assert kb(tmp_path, "build")["handbook"]["serving"] and not list(shelf.glob(".*"))


def test_tenants_write_and_find_only_their_own(tmp_path):
    project = config(sources=[{"path": "docs", "shared": True}])
    project["identity"] = {"tenant": {"header": "x-tenant"}}
    project["tenants"] = {"acme": {"knowledge": ["handbook"]}, "bolt": {"knowledge": ["handbook"]}, "none": {}}
    acme, bolt, none = ({"x-signalbox-tenant": name} for name in ["acme", "bolt", "none"])
    with Sidecar(tmp_path, project, HANDBOOK) as sidecar:
        assert sidecar.upsert("price", "Acme pays 7", "?wait=true", acme).status == 200
        assert sidecar.upsert("price", "Bolt pays 9", "?wait=true", bolt).status == 200
        assert sidecar.upsert("price", "Nobody's").status == 400
        assert [sidecar.holds("Acme pays", who) for who in [acme, bolt, None]] == [True, False, False]
        assert sidecar.holds("ORA-01555", bolt)
        assert sidecar.api(f"{API}/documents/docs/errors.md?erase=true", None, bolt, "DELETE").status == 404
        assert sidecar.api(f"{API}/search", {"query": "x"}, none).status == 403
        assert sidecar.api(f"{API}/report", None, acme).status == 403


def test_a_reranker_reads_query_and_passage_together_until_its_deadline(tmp_path):
    tokenizer = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    fond_of_warehouses = f"""
        <ir_version: 8, opset_import: ["" : 17]>
        reranker (int64[1, N] input_ids, int64[1, N] token_type_ids) => (float[1, 1] logits)
        <int64 wanted = {{{tokenizer.compile().token_to_id("warehouse")}}}, float weight = {{40}}> {{
            in_passage = Mul(input_ids, token_type_ids)
            found = Equal(in_passage, wanted)
            ones = Cast<to = 1>(found)
            count = ReduceSum(ones)
            logits = Mul(count, weight)
        }}"""
    write_files(tmp_path, {**HANDBOOK, "reranker/tokenizer.json": tokenizer.to_str()})
    onnx.save(onnx.parser.parse_model(fond_of_warehouses), tmp_path / "reranker/model.onnx")
    for deadline_ms, first, logit in [(60_000, "docs/shipping.md", 40), (0, "docs/refunds.md", None)]:
        write_files(tmp_path, {"signalbox.yaml": config(reranker={"model": "reranker", "deadline_ms": deadline_ms})})
        hit = kb(tmp_path, "search", "refund to my card, not the warehouse", "--rerank")["hits"][0]
        assert (hit["doc_id"], hit.get("rerank")) == (first, logit)


def test_an_answers_headers_lead_from_feedback_to_judgments(tmp_path):
    with Upstream() as model:
        project = {**config(record_unanswered=True), "upstreams": {"model": {"url": model.url}}}
        project["routes"] = [{"upstream": "model", "knowledge": "handbook"}]
        with Up(tmp_path, project, HANDBOOK) as up:
            question = "When do I get my money back?"
            headers = up.post(chat(question)).headers
            assert b"five working days" in model.last.body and b"Parcels" not in model.last.body
            feedback = {"version": headers["x-signalbox-kb-version"], "sources": headers["x-signalbox-sources"]}
            feedback |= {"verdict": "wrong", "query": question, "expected_doc_id": "docs/refunds.md"}
            assert up.api(f"{API}/feedback", feedback).json == {"doc_ids": ["docs/refunds.md"]}

            assert "x-signalbox-sources" not in up.post(chat("Write a poem about the moon")).headers
            assert model.last.messages == chat("Write a poem about the moon")["messages"]
            report = wait_for(lambda: (made := kb(tmp_path, "report", "--export", tmp_path))["unanswered"] and made)
    assert report["documents"][0]["doc_id"] == "docs/refunds.md"
    assert report["unanswered"][0]["queries"] == ["Write a poem about the moon"]
    files = ["--queries", tmp_path / "queries.jsonl", "--qrels", tmp_path / "qrels.tsv"]
    evaluated = signalbox("eval", "retrieval", "-c", tmp_path / "signalbox.yaml", *files, "--json")
    assert json.loads(evaluated.stdout)["ndcg_at_10"] == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 builds need AVX2")
def test_a_processor_without_avx2_is_told_why_the_binary_cannot_run():
    old = subprocess.run(["qemu-x86_64", "-cpu", "Nehalem", BINARY, "--version"], check=False, capture_output=True)
    assert old.returncode == 1 and b"needs a processor with AVX2" in old.stderr


@contextmanager
def seaweedfs(folder):
    """An S3 server with one bucket, which takes only requests that are signed with the key `test`."""

    def put(path):
        signed = [
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "test:test",
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]
        command = ["curl", "--silent", "--fail", "--max-time", "20", *signed, "-X", "PUT", "-d", "", endpoint + path]
        return subprocess.run(command, check=False, capture_output=True).returncode == 0

    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    write_files(folder, {"s3.json": json.dumps({"identities": [identity]})})
    ports = {name: free_port() for name in ["master", "volume", "filer", "s3"]}
    flags = [f"-{name}.port={port}" for name, port in ports.items()]
    flags += [f"-{name}.port.grpc={free_port()}" for name in ports]
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", *flags]
    command += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=s3.json"]
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        endpoint = f"http://127.0.0.1:{ports['s3']}"
        wait_for(lambda: put("/bucket"), 120)
        yield server, endpoint
    finally:
        server.kill()
        server.wait()


@pytest.mark.conda
def test_replicas_on_s3_embed_once_lose_no_write_and_outlast_an_outage(tmp_path):
    def embedded():
        return sum(replica.metric("signalbox_knowledge_embedded_chunks_total") for replica in replicas)

    with ExitStack() as stack:
        server, endpoint = stack.enter_context(seaweedfs(tmp_path / "s3"))
        storage = {"url": "s3://bucket/knowledge", "endpoint": endpoint, "region": "us-east-1"}
        env = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        setups = [(config(storage=storage), HANDBOOK)] * 2 + [(config(storage={**storage, "follow": True}), {})]
        replicas = [stack.enter_context(Sidecar(tmp_path / str(n), *setup, env)) for n, setup in enumerate(setups)]
        assert len({replica.version() for replica in replicas}) == 1 and embedded() == 3

        with ThreadPoolExecutor() as pool:
            replies = pool.map(lambda n: replicas[n % 3].upsert(f"note{n}", f"Note {n}").status, range(12))
            assert set(replies) == {202}
        wait_for(lambda: all(len(replica.search("note", k=50)["hits"]) == 15 for replica in replicas), 60)
        assert len({replica.version() for replica in replicas}) == 1 and embedded() == 15

        assert replicas[0].upsert("person", "Quillfeather", "?wait=true").status == 200
        wait_for(lambda: replicas[2].holds("Quillfeather"))
        assert replicas[1].api(f"{API}/documents/person?erase=true", method="DELETE").status == 202
        wait_for(lambda: not any(replica.holds("Quillfeather") for replica in replicas))

        version = replicas[0].version()
        server.kill()
        server.wait()
        assert replicas[0].upsert("late", "Not durable").status == 503
        replicas[0].crash()
        replicas[0].start()
        assert replicas[0].version() == version
