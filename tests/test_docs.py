"""Every YAML example in the docs, read beside the helpdesk's files."""

import re

import pytest
import yaml
from harness import ROOT, copy_helpdesk, signalbox, write_files


def examples():
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]):
        blocks = re.findall(r"^```ya?ml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        for number, block in enumerate(blocks):
            yield pytest.param(block, id=f"{page.relative_to(ROOT)}-{number}")


def project_around(block):
    """The files of a project that holds `block`, which is a config, a tool's descriptor or a route."""
    example, upstreams = yaml.safe_load(block), {"large": {"url": "builtin"}}
    if "upstreams" in example:
        return {"signalbox.yaml": block}
    if "summary" in example:
        return {"signalbox.yaml": {"upstreams": upstreams, "tools": {"sources": ["tool.yaml"]}}, "tool.yaml": block}
    helpdesk = yaml.safe_load((ROOT / "examples/helpdesk/signalbox.yaml").read_text())
    intents = {"rules": {example["intent"]: r"(?<order_id>\d+)"}}
    files = {"signalbox.yaml": {**helpdesk, "intents": intents, "routes": [example], "tests": []}}
    for name in ["get_customer", "get_archived_customer"]:
        files[f"tools/{name}.yaml"] = {
            "name": name,
            "summary": "Read a customer's record",
            "parameters": {"type": "object", "properties": {"id": {"type": "string"}}},
            "process": {"command": ["true"]},
        }
    return files


@pytest.mark.parametrize("block", list(examples()))
def test_the_example_is_valid(tmp_path, block):
    copy_helpdesk(tmp_path)
    write_files(tmp_path, {**project_around(block), "jwks.json": '{"keys": []}'})
    example = yaml.safe_load(block)
    # The deepest check that needs no model, documents or bucket of the reader's own.
    if "classifier" in example.get("intents", {}):
        command = ["render", "envoy"]
    elif "upstreams" in example and "tests" in example:
        command = ["check"]
    else:
        command = ["package", "--seed", "image"]
    done = signalbox(*command, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
