"""A real kube-apiserver, with Istio's CRDs, judges every manifest. `make test-mesh CRDS=dir` runs this."""

import itertools
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import ROOT, free_port, signalbox, wait_for, write_files
from test_mesh_manifests import helm, project

CONFIG = {
    "upstreams": {
        "gpt-4.1": {"url": "https://api.example.com", "api_key": {"env": "KEY"}},
        "near": {"url": "http://vllm.models.svc:8000"},
        "Private_GPU": {"url": "https://192.0.2.7:8443", "ca_file": "/etc/gpu/ca.pem"},
        "demo": {"url": "builtin"},
        "kept": {},
    },
    "scope": {"hosts": ["llm.apps.svc.cluster.local", "llm.example.com"]},
}
PROXIES = {
    "gateway": [],
    "gateway-api": ["--target", "edge", "-n", "apps"],
    "sidecar": ["--proxy", "sidecar", "-n", "apps", "--selector", "app=chat"],
    "waypoint": ["--proxy", "waypoint", "-n", "apps", "--target", "waypoint"],
}
MODULES = [[], ["--module", "oci://registry.test/filter@sha256:" + "a" * 64], ["--module", "file:///etc/filter.wasm"]]


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    """Gives a function that has the server judge manifests, and returns all that it objects to."""
    crds = os.environ.get("CRDS") and sorted(Path(os.environ["CRDS"]).glob("*.yaml"))
    assert crds, "CRDS must name a folder of Istio's CRDs"
    folder, (store, peer, port) = tmp_path_factory.mktemp("kubernetes"), (free_port() for _ in range(3))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(*form).decode()
    write_files(folder, {"key.pem": key, "tokens.csv": "secret,admin,1,system:masters\n", "kubeconfig": ""})
    etcd = f"""etcd --listen-client-urls http://127.0.0.1:{store} --advertise-client-urls http://127.0.0.1:{store}
        --listen-peer-urls http://127.0.0.1:{peer}"""
    server = f"""kube-apiserver --etcd-servers http://127.0.0.1:{store} --bind-address 127.0.0.1 --secure-port {port}
        --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir . --token-auth-file tokens.csv
        --service-account-key-file key.pem --service-account-signing-key-file key.pem --service-account-issuer tests
        --service-cluster-ip-range 10.0.0.0/24"""
    client = f"""kubectl --kubeconfig kubeconfig --cache-dir cache --server https://127.0.0.1:{port} --token secret
        --certificate-authority apiserver.crt"""

    def kubectl(arguments, text=None):
        return subprocess.run(
            [*client.split(), *arguments.split()], cwd=folder, input=text, capture_output=True, text=True, check=False
        )

    def judge(text):
        done = kubectl("create --dry-run=server --validate=strict --warnings-as-errors -f -", text)
        assert done.returncode or "created (server dry run)" in done.stdout
        return done.stderr

    with ExitStack() as stack:
        log = stack.enter_context(open(folder / "log", "wb"))
        for command in [etcd, server]:
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
        wait_for(lambda: kubectl("get --raw /readyz").returncode == 0, 180)
        kubectl("create -f -", "\n---\n".join(path.read_text() for path in crds)).check_returncode()
        kubectl("wait --for condition=established --all crd").check_returncode()
        for namespace in ["istio-system", "apps", "signalbox"]:
            kubectl(f"create namespace {namespace}").check_returncode()
        kubectl("label namespace signalbox pod-security.kubernetes.io/warn=restricted").check_returncode()
        yield judge


def rendered(config, *options):
    done = signalbox("render", "istio", "-c", config, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("proxy", PROXIES)
@pytest.mark.parametrize("attach", ["wasm-plugin", "traffic-extension", "envoy-filter"])
def test_every_istio_manifest_is_accepted(apply, tmp_path, proxy, attach):
    texts = (
        rendered(project(tmp_path, {**CONFIG, "mode": mode}), "--attach", attach, *PROXIES[proxy], *module)
        for module, mode in zip(MODULES, itertools.cycle(["enforce", "shadow"]))
    )
    assert apply("".join(texts)) == ""


def test_the_route_fragment_is_accepted_in_a_teams_virtual_service(apply, tmp_path):
    spec = {"hosts": ["llm"], **yaml.safe_load(rendered(project(tmp_path, CONFIG), "--only-routes"))}
    service = {"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "metadata": {"name": "own"}}
    assert apply(yaml.safe_dump({**service, "spec": spec})) == ""


def test_the_chart_is_accepted_under_the_restricted_pod_standard(apply):
    done = helm(["template", "signalbox"], ROOT / "examples/helpdesk/signalbox.yaml")
    assert done.returncode == 0, done.stderr
    assert apply(done.stdout) == ""
    assert "PodSecurity" in apply(done.stdout.replace("runAsNonRoot: true", "runAsNonRoot: false"))


@pytest.mark.parametrize(
    ("right", "wrong", "objection"), [("failStrategy", "failPolicy", "unknown field"), ("3600s", "0s", "1ms")]
)
def test_the_server_does_refuse_a_wrong_manifest(apply, tmp_path, right, wrong, objection):
    assert objection in apply(rendered(project(tmp_path, CONFIG)).replace(right, wrong))
