"""Imports every OpenAPI file in a folder, calls each operation, and checks what reaches a mock against the file.

Usage: tools_openapi.py FOLDER

Values are made from the original document, and requests are judged by it, so the importer is not its own witness.
"""

import json
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from email.message import Message
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

import yaml
from tools_common import Sidecar, signalbox

METHODS = ["get", "head", "options", "post", "put", "patch", "delete"]
FORMATS = {
    "date-time": "2027-01-31T12:00:00Z",
    "date": "2027-01-31",
    "uuid": "550e8400-e29b-41d4-a716-446655440000",
    "uri": "http://127.0.0.1/a",
}
AWKWARD_TEXT = "a/b?c&d 好"
# Optional fields are filled in down to this depth.
FULL_DEPTH = 4


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


RECEIVED: list[Received] = []


class Recorder(BaseHTTPRequestHandler):
    def record(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        RECEIVED.append(Received(self.command, self.path, self.headers, body))
        self.send_response(204)
        self.end_headers()

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = record

    def log_message(self, format: str, *args: Any) -> None:
        pass


def resolve(document: Any, node: Any) -> Any:
    while "$ref" in node:
        steps, node = node["$ref"].split("/")[1:], document
        for step in steps:
            node = node[step]
    return node


def sample(document: Any, schema: Any, depth: int = 0) -> Any:
    """A value that fits the schema."""
    schema = resolve(document, schema)
    if "enum" in schema:
        return schema["enum"][0]
    if branches := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
        chosen = sample(document, branches[0], depth)
        own = {key: value for key, value in schema.items() if not key.endswith("Of")}
        return {**sample(document, own, depth), **chosen} if "properties" in schema else chosen
    match schema.get("type", "object"):
        case "string":
            return FORMATS.get(schema.get("format"), AWKWARD_TEXT)
        case "integer" | "number":
            return int(schema.get("minimum", 0)) + 1 if "maximum" not in schema else schema["maximum"]
        case "boolean":
            return True
        case "array":
            count = max(schema.get("minItems", 0), 2 if depth < FULL_DEPTH and not schema.get("uniqueItems") else 0)
            return [sample(document, schema["items"], depth + 1) for _ in range(count)]
    properties = schema.get("properties", {})
    wanted = properties if depth < FULL_DEPTH else schema.get("required", [])
    return {name: sample(document, properties[name], depth + 1) for name in wanted}


def text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def body_of(request: Received) -> Any:
    match request.headers.get_content_type():
        case "application/json":
            return json.loads(request.body)
        case "multipart/form-data":
            form = BytesParser().parsebytes(
                f"content-type: {request.headers['content-type']}\n\n".encode() + request.body
            )
            parts: Any = form.get_payload()
            return {
                part.get_param("name", header="content-disposition"): part.get_payload(decode=True).decode()
                for part in parts
            }
    return request.body.decode()


def fault_in(sidecar: Sidecar, document: Any, origin: str, tool: Any) -> str | None:
    method, path = origin.split(" ", 1)
    item = document["paths"][path]
    operation = item[method.lower()]
    parameters = [resolve(document, each) for each in item.get("parameters", []) + operation.get("parameters", [])]
    arguments = {each["name"]: sample(document, each["schema"]) for each in parameters}
    query, headers = [], {}
    for each in parameters:
        name, value = each["name"], arguments[each["name"]]
        if each["in"] == "path":
            path = path.replace(f"{{{name}}}", quote(text(value), safe=""))
        elif each["in"] == "query":
            query += [(name, text(one)) for one in (value if isinstance(value, list) else [value])]
        else:
            headers[name] = text(value)
    offers = resolve(document, operation.get("requestBody", {})).get("content", {})
    body: Any = (
        sample(document, offers.get("application/json", next(iter(offers.values())))["schema"]) if offers else ""
    )
    if offers:
        arguments |= {"body": body} if "body" in tool["parameters"]["properties"] else body

    outcome = sidecar.post(f"/v1/tools/{tool['name']}/call", {"arguments": arguments})
    if outcome["status"] != "ok":
        return str(outcome["data"]["error"])
    got = RECEIVED.pop()
    got_path, _, got_query = got.target.partition("?")
    comparisons = [
        ((got.method, got_path), (method, path)),
        (sorted(parse_qsl(got_query)), sorted(query)),
        ({name: got.headers[name].encode("latin-1").decode() for name in headers}, headers),
        (not offers or got.headers.get_content_type() in offers, True),
        (body_of(got), body),
    ]
    return next((f"got {seen!r}, not {expected!r}" for seen, expected in comparisons if seen != expected), None)


def check(file: Path, server: str) -> bool:
    document = yaml.safe_load(file.read_text())
    operations = sum(method in METHODS for item in document["paths"].values() for method in item)
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        imported = signalbox("tool", "import", str(file), "--out", str(folder / "tools"), "--server", server)[
            "imported"
        ]
        seconds = time.perf_counter() - started
        with Sidecar(folder) as sidecar:
            tools = {
                tool["name"]: tool for tool in sidecar.post("/v1/tools/select", {"query": "", "k": operations})["tools"]
            }
            faults = {
                each["origin"]: fault_in(sidecar, document, each["origin"], tools[each["name"]]) for each in imported
            }
        drifted = sum(
            bool(each["changes"]) for each in signalbox("tool", "drift", "-c", str(folder / "signalbox.yaml"))
        )
    right = sum(fault is None for fault in faults.values())
    print(
        f"{file.name}: {operations} operations, {len(imported)} imported in {seconds:.2f} s, {right} arrive right, {drifted} drift"
    )
    for origin, fault in faults.items():
        if fault:
            print(f"  {origin}: {fault}")
    return right == operations and drifted == 0


def main() -> None:
    mock = HTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    files = sorted(file for file in Path(sys.argv[1]).iterdir() if file.suffix in (".json", ".yaml", ".yml"))
    results = [check(file, f"http://127.0.0.1:{mock.server_port}") for file in files]
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main()
