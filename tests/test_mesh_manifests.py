"""What `render` and `package` print, run on a real Envoy, and what they and the chart refuse."""

import base64
import gzip
import hashlib
import io
import ipaddress
import json
import ssl
import subprocess
import tarfile

import pytest
import yaml
from cryptography import x509
from harness import ROOT, Split, Upstream, chat, request, signalbox, wait_for, write_files
from harness.stack import BINARY, Stack
from harness.tls import write_certificate
from istio import Meshed, render, run_envoy, specs

CHART = ROOT / "envoy/chart"
PLAIN = {"upstreams": {"model": {"url": "builtin"}}}
LIMITED = {
    **PLAIN,
    "identity": {"tenant": {"header": "x-tenant"}},
    "tenants": {"acme": {"upstreams": ["*"], "limits": {"requests_per_minute": 5}}},
}


def by_model(**upstreams):
    return {"upstreams": upstreams, "routes": [{"requested_model": name, "upstream": name} for name in upstreams]}


def ask(stack, model, headers=()):
    return stack.post({**chat("hi"), "model": model}, headers)


def project(folder, config):
    write_files(folder, {"signalbox.yaml": config})
    return folder / "signalbox.yaml"


def test_on_istio_each_request_reaches_its_own_upstream_and_a_key_no_other(tmp_path):
    write_certificate(tmp_path, x509.IPAddress(ipaddress.ip_address("127.0.0.1")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with Upstream("home") as home, Upstream("paid", tls) as paid, Upstream("free") as free:
        keyed = {"url": f"https://127.0.0.1:{paid.server_port}", "api_key": {"env": "PAID_KEY"}}
        config = by_model(
            home={"url": home.url},
            paid={**keyed, "ca_file": str(tmp_path / "ca.pem")},
            untrusted=keyed,
            Free_1={"url": free.url},
        )
        config["upstreams"]["kept"] = {}
        config["routes"].append({"requested_model": "kept", "upstream": "kept"})
        config["scope"] = {"hosts": ["llm.test"]}
        rival = {"prefix": "/v1", "headers": [{"name": "x-rival", "present_match": True}]}
        rival = {"match": rival, "route": {"cluster": "signalbox_upstream_home"}}
        env, host = {"PAID_KEY": "sk-paid"}, {"host": "llm.test"}
        stock = {"rivals": [rival], "edit": lambda _, manager: manager.update(proxy_100_continue=True)}
        with Meshed(tmp_path, config, env=env, attach="traffic-extension", **stock) as stack:
            answers = [ask(stack, model, host).text for model in ["paid", "Free_1", "kept", "unrouted"]]
            assert answers == ["paid", "free", "home", "home"]
            assert b"connection failure" in ask(stack, "untrusted", host).body
            assert ask(stack, "paid", {**host, "x-rival": "1"}).text == "paid"
            assert ask(stack, "unrouted", {**host, "x-signalbox-upstream": "paid"}).text == "home"
            assert [it.headers["authorization"] for it in paid.requests] == ["Bearer sk-paid"] * 2
            assert not any(it.headers["authorization"] for it in home.requests + free.requests)

            wait_for(lambda: stack.metric("signalbox_requests_total", upstream="paid", outcome="ok") == 2)
            stats = request(f"http://127.0.0.1:{stack.admin_port}/stats/prometheus").body
            assert b"signalbox_filter_callout_failures_total" in stats

            doctor = signalbox("doctor", "-c", stack.config, stack.url, "-H", "host: llm.test", "--json")
            verdicts = {finding["check"]: finding["verdict"] for finding in json.loads(doctor.stdout)}
            assert (verdicts["buffer"], verdicts["100-continue"], doctor.returncode) == ("ok", "warning", 0)

            config["upstreams"]["new"] = {"url": free.url}
            stack.reconfigure({**config, "routes": [{"upstream": "new"}]})
            reply = ask(stack, "any", host)
            assert reply.status == 503 and "signalbox render" in reply.error


class WithPieces(Split):
    """A team's own Envoy, with the pieces added where their comments say."""

    def start_envoy(self):
        (pieces,) = render(self.config, "envoy", "--pieces", "--sidecar", f"127.0.0.1:{self.sidecar_port}")
        options = ["--listen", f"127.0.0.1:{self.port}", "--admin-port", self.admin_port]
        (bootstrap,) = render(self.config, "envoy", *options)
        (listener,) = bootstrap["static_resources"]["listeners"]
        manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
        own = {"match": {"prefix": "/"}, "direct_response": {"status": 418}}
        manager["route_config"]["virtual_hosts"][0]["routes"] = [*pieces["routes"], own]
        manager["http_filters"][:-1] = pieces["http_filters"]
        manager.update(pieces["http_connection_manager"])
        listener.update(pieces["listener"])
        bootstrap["static_resources"]["clusters"] = pieces["clusters"]
        run_envoy(self, bootstrap)


def test_the_pieces_route_chats_and_leave_the_rest_to_the_teams_routes(tmp_path):
    with Upstream("ours") as ours, WithPieces(tmp_path, by_model(ours={"url": ours.url}, kept={})) as stack:
        assert ask(stack, "ours").text == "ours"
        assert [ask(stack, "kept").status, ask(stack, "other").status, request(stack.url + "/v1/models").status] == [
            418
        ] * 3


def test_a_provider_gets_verified_tls_under_a_private_name_and_a_service_needs_nothing(tmp_path):
    upstreams = by_model(gpt={"url": "https://api.example.com"}, near={"url": "http://vllm.models.svc:8000"})
    config = project(tmp_path, upstreams)
    manifests = render(config, "istio")
    (entry,), (rule,) = specs(manifests, "ServiceEntry"), specs(manifests, "DestinationRule")
    assert entry["endpoints"] == [{"address": "api.example.com", "ports": {"http": 443}}]
    assert rule["host"] == entry["hosts"][0] != "api.example.com"
    assert (
        rule["trafficPolicy"]["tls"]["subjectAltNames"] == [rule["trafficPolicy"]["tls"]["sni"]] == ["api.example.com"]
    )
    (fragment,) = render(config, "istio", "--only-routes")
    assert fragment["http"] == specs(manifests, "VirtualService")[0]["http"]
    near = {"host": "vllm.models.svc.cluster.local", "port": {"number": 8000}}
    assert near in [it["route"][0]["destination"] for it in fragment["http"] if "route" in it]
    assert not specs(render(config, "istio", "--no-routes"), "VirtualService")


@pytest.mark.parametrize(("hosts", "target"), [([], "HTTPRoute"), (["*.test"], "HTTPRoute"), (["llm.test"], "Gateway")])
def test_envoy_gateway_runs_the_filter_only_where_its_routes_are(tmp_path, hosts, target):
    config = {**by_model(gpt={"url": "https://api.example.com", "api_key": {"env": "KEY"}}), "scope": {"hosts": hosts}}
    manifests = render(project(tmp_path, config), "envoy-gateway", "-n", "edge")
    (policy,), (route,) = specs(manifests, "EnvoyExtensionPolicy"), specs(manifests, "HTTPRoute")
    reader, holder = policy["wasm"]
    assert policy["targetRefs"][0]["kind"] == target and route.get("hostnames", []) == hosts
    assert (reader["config"]["role"], holder["config"]["role"], reader["failOpen"]) == ("reader", "holder", False)
    assert reader["env"]["hostKeys"] == ["KEY", "SIGNALBOX_TOKEN"]
    assert reader["config"]["cluster"] == "httproute/edge/signalbox/rule/0"
    backends = {it["metadata"]["name"]: it["spec"]["endpoints"][0] for it in manifests if it["kind"] == "Backend"}
    first, _loop, gpt, _unknown = (backends[rule["backendRefs"][0]["name"]]["fqdn"] for rule in route["rules"])
    assert (first["port"], gpt) == (8081, {"hostname": "api.example.com", "port": 443})
    assert specs(manifests, "BackendTLSPolicy")[0]["validation"]["hostname"] == "api.example.com"


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ({**LIMITED, "on_failure": "open"}, [], "would bypass"),
        (PLAIN, ["--module", "oci://registry.test/filter:latest"], "pin the image"),
        ({"upstreams": {"own": {"url": "https://llm.test", "ca_file": "ca.pem"}}}, [], "absolute path"),
        (PLAIN, ["--proxy", "sidecar", "-n", "apps"], "`scope.hosts` must name"),
        ({**PLAIN, "scope": {"hosts": ["llm-*.test"]}}, [], "whole first label"),
        (
            {**PLAIN, "scope": {"hosts": ["llm.test"]}, "identity": {"user": {"claim": "sub"}}},
            ["--proxy", "sidecar", "-n", "apps"],
            "verifies no JWT",
        ),
    ],
)
def test_what_would_be_unsafe_is_not_rendered(tmp_path, config, options, cause):
    done = signalbox("render", "istio", "-c", project(tmp_path, config), *options)
    assert done.returncode == 1 and cause in done.stderr and not done.stdout


def helm(command, config, *options):
    """Runs Helm on the chart, with the values of `config`."""
    values = signalbox("render", "istio", "--helm-values", "-c", config)
    assert values.returncode == 0, values.stderr
    command = ["helm", *command, CHART, "--namespace", "signalbox", "--values", "-", *options]
    return subprocess.run(command, input=values.stdout, capture_output=True, text=True, check=False)


@pytest.mark.conda
def test_the_chart_passes_lint_and_refuses_replicas_that_would_not_share_a_quota(tmp_path):
    config, template = project(tmp_path, LIMITED), ["template", "signalbox"]
    assert helm(["lint", "--strict"], config).returncode == 0
    assert helm(template, config).returncode == 0
    assert "state.redis" in helm(template, config, "--set", "replicas=2").stderr
    assert "--sidecar other.signalbox.svc" in helm(["template", "other"], config).stderr
    shared = project(tmp_path, {**LIMITED, "state": {"redis": "redis://redis:6379"}})
    installed = list(yaml.safe_load_all(helm(template, shared, "--set", "replicas=2").stdout))
    assert all(manifest in installed for manifest in render(shared, "istio"))


class Pod(Stack):
    """The chart's container, with its ConfigMap laid out and updated as the kubelet does it."""

    def install(self, config):
        objects = {it["kind"]: it for it in yaml.safe_load_all(helm(["template", "signalbox"], config).stdout) if it}
        self.spec, data = objects["Deployment"]["spec"]["template"]["spec"], objects["ConfigMap"]["binaryData"]
        mount, volume = self.folder / "mount", self.spec["volumes"][0]["configMap"]
        version = mount / f"..{len(list(mount.glob('..*')))}"
        for item in volume["items"]:
            file, top = version / item["path"], item["path"].partition("/")[0]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(data[item["key"]]))
            file.chmod(volume["defaultMode"])
            if not (mount / top).is_symlink():
                (mount / top).symlink_to(f"..data/{top}")
        (mount / "..next").symlink_to(version.name)
        (mount / "..next").replace(mount / "..data")

    def start(self):
        self.install(self.config)
        self.env["SIGNALBOX_STATE_DIR"] = str(self.folder / "data")
        arguments = " ".join(self.spec["containers"][0]["args"]).replace("/etc/signalbox", str(self.folder / "mount"))
        self.spawn(BINARY, *arguments.replace("0.0.0.0:8081", f"127.0.0.1:{self.sidecar_port}").split())
        wait_for(lambda: self.api(self.spec["containers"][0]["readinessProbe"]["httpGet"]["path"]).status == 200, 240)


@pytest.mark.conda
def test_the_charts_pod_serves_the_project_and_follows_its_configmap(tmp_path):
    tool = {"name": "get_order", "summary": "Look up an order", "when_to_use": "Always.", "when_not_to_use": "Never."}
    tool |= {"parameters": {"type": "object"}, "idempotent": True, "process": {"command": ["./get_order.sh"]}}
    files = {
        "docs/退款.md": "# Refunds\n\nThey take five days.\n",
        "docs/.draft.md": "Not for the cluster.",
        ".env": "KEY=secret",
        "tools/get_order.yaml": tool,
        "tools/get_order.sh": "#!/bin/sh\necho {}\n",
    }
    config = {**PLAIN, "knowledge": {"faq": {"sources": ["docs/"]}}, "tools": {"sources": ["tools/"]}}
    with Pod(tmp_path, config, files) as pod:

        def found():
            return [hit["text"] for hit in pod.api("/v1/knowledge/faq/search", {"query": "refund"}).json["hits"]]

        shipped = {item["path"] for item in pod.spec["volumes"][0]["configMap"]["items"]}
        assert shipped == {"signalbox.yaml", "docs/退款.md", "tools/get_order.yaml", "tools/get_order.sh"}
        assert found() == ["They take five days."]
        assert pod.api("/v1/tools/get_order/call", {}).json["status"] == "ok"
        before = pod.bundle()
        edits = {"docs/退款.md": "# Refunds\n\nThey take two days.\n", "signalbox.yaml": {**config, "mode": "shadow"}}
        write_files(tmp_path, edits)
        pod.install(pod.config)
        wait_for(lambda: pod.bundle() != before and found() == ["They take two days."])


def package(*options):
    done = signalbox("package", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.conda
def test_the_image_is_reproducible_and_oras_reads_istios_format_in_it(tmp_path):
    def oras(kind, reference):
        command = ["oras", kind, "fetch", "--oci-layout", "--output", "-", f"{tmp_path}/one@{reference}"]
        return subprocess.run(command, capture_output=True, check=True).stdout

    image = package(tmp_path / "one")
    assert package(tmp_path / "two") == image
    layer = json.loads(oras("manifest", image["digest"]))["layers"][-1]
    assert layer["mediaType"] == "application/vnd.oci.image.layer.v1.tar+gzip"
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(oras("blob", layer["digest"])))) as archive:
        assert hashlib.sha256(archive.extractfile("plugin.wasm").read()).hexdigest() == image["module_sha256"]
    module = "oci://registry.test/filter@" + image["digest"]
    plugins = specs(render(project(tmp_path, PLAIN), "istio", "--module", module), "WasmPlugin")
    assert [(it["url"], "sha256:" + it["sha256"]) for it in plugins] == [(module, image["digest"])] * 2


class Seeded(Split):
    def start(self):
        self.seed = package("--seed", "-c", self.config, self.folder / "image")["seed"]
        self.start_envoy("--wasm", self.folder / "image/plugin.wasm")


class Successor(Upstream):
    """A sidecar of a later protocol, on the port of one that has ended."""

    def __init__(self, port):
        self.port = port
        super().__init__()
        self.script = lambda call: call.reply({"version": 99, "layout": "unknown"})

    def server_bind(self):
        self.server_address = ("127.0.0.1", self.port)
        super().server_bind()


def test_a_seed_serves_until_the_sidecar_is_up_and_another_protocol_changes_nothing(tmp_path):
    with Upstream("a") as a, Upstream("b") as b:
        # The tokenizer makes a seed of several megabytes.
        config = by_model(a={"url": a.url}, b={"url": b.url, "tokenizer": "o200k_base", "context_window": 200})
        with Seeded(tmp_path, config, mode="pair") as stack:
            wait_for(lambda: ask(stack, "b").status == 200)
            reply = stack.post({**chat(*["An old turn."] * 99), "model": "b"})
            assert reply.text == "b" and "x-signalbox-trimmed" in reply.headers
            write_files(tmp_path, {"signalbox.yaml": {**config, "routes": [{"upstream": "a"}]}})
            stack.start_sidecar()
            stack.wait_for_filter()
            assert stack.bundle() != stack.seed and ask(stack, "b").text == "a"
            stack.kill_sidecar()
            with Successor(stack.sidecar_port):
                wait_for(lambda: "the sidecar speaks protocol 99" in stack.log)
                assert ask(stack, "b").text == "a"
