"""A stand-in for istiod and istio-agent: turns `render istio`'s manifests into the config that a gateway would get.

It knows only the fields that Signalbox renders. As a pytest plugin (`-p istio`), it runs other tests on such a gateway.
"""

import hashlib
import json
import os
import shutil

import harness
import yaml
from harness import Split, request, signalbox, wait_for
from harness.stack import START_SECONDS

SIDECAR = "signalbox.signalbox.svc.cluster.local:8081"
TYPE = "type.googleapis.com/envoy.extensions."
ATTACHMENTS = {"single": "envoy-filter", "pair": "wasm-plugin"}


def render(config, *options, env=None):
    done = signalbox("render", *options, "-c", config, env=env)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def specs(manifests, *kinds):
    return [manifest["spec"] for manifest in manifests if manifest["kind"] in kinds]


def merge(target, patch):
    """As protobuf merges: a field that holds its type's zero is not there."""
    for key, value in patch.items():
        if isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        elif value:
            target[key] = value


def cluster(name, host, port, kind="STATIC"):
    endpoint = {"endpoint": {"address": {"socket_address": {"address": host, "port_value": port}}}}
    limits = dict.fromkeys(["max_connections", "max_pending_requests", "max_requests", "max_retries"], 2**32 - 1)
    return {
        "name": name,
        "type": kind,
        "dns_lookup_family": "V4_ONLY",
        "circuit_breakers": {"thresholds": [limits]},
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": [endpoint]}]},
    }


def external_cluster(entry, rule):
    (host,), (port,), (endpoint,) = entry["hosts"], entry["ports"], entry["endpoints"]
    assert rule["host"] == host
    kind = {"STATIC": "STATIC", "DNS": "STRICT_DNS"}[entry["resolution"]]
    built = cluster(f"outbound|{port['number']}||{host}", endpoint["address"], endpoint["ports"][port["name"]], kind)
    if tls := rule["trafficPolicy"].get("tls"):
        names = [{"exact": name} for name in tls["subjectAltNames"]]
        check = {"trusted_ca": {"filename": tls["caCertificates"]}, "match_subject_alt_names": names}
        context = {"sni": tls.get("sni", ""), "common_tls_context": {"validation_context": check}}
        context["@type"] = TYPE + "transport_sockets.tls.v3.UpstreamTlsContext"
        built["transport_socket"] = {"name": "envoy.transport_sockets.tls", "typed_config": context}
    return built


def route(http):
    def header(name, how, **more):
        ((kind, text),) = how.items()
        return {"name": name, "string_match": {"safe_regex": {"regex": text}} if kind == "regex" else how, **more}

    (match,) = http["match"]
    headers = [header(*pair) for pair in match["headers"].items()]
    headers += [header(*pair, invert_match=True) for pair in match.get("withoutHeaders", {}).items()]
    built = {"name": http["name"], "match": {"prefix": "/", "headers": headers}}
    if direct := http.get("directResponse"):
        body = {"inline_string": direct["body"]["string"]}
        return {**built, "direct_response": {"status": direct["status"], "body": body}}
    destination = http["route"][0]["destination"]
    action = {
        "cluster": f"outbound|{destination['port']['number']}||{destination['host']}",
        "host_rewrite_literal": http["rewrite"]["authority"],
        "timeout": http["timeout"],
        "retry_policy": {"retry_on": http["retries"]["retryOn"], "num_retries": http["retries"]["attempts"]},
    }
    return {**built, "route": action}


def plugin_filter(manifest):
    module, name = manifest["spec"].get("wasm", manifest["spec"]), "{namespace}.{name}".format(**manifest["metadata"])
    variables = [variable["name"] for variable in module["vmConfig"]["env"] if variable["valueFrom"] == "HOST"]
    plugin = {
        "name": name,
        "failure_policy": module["failStrategy"],
        "configuration": {
            "@type": "type.googleapis.com/google.protobuf.StringValue",
            "value": json.dumps(module["pluginConfig"]),
        },
        "vm_config": {
            "runtime": "envoy.wasm.runtime.v8",
            "code": {"remote": {"http_uri": {"uri": module["url"]}, "sha256": module["sha256"]}},
            "environment_variables": {"host_env_keys": variables},
        },
    }
    return {"name": name, "typed_config": {"@type": TYPE + "filters.http.wasm.v3.Wasm", "config": plugin}}


def apply_patches(manifests, listener, manager):
    extensions = {}
    for patch in (patch for spec in specs(manifests, "EnvoyFilter") for patch in spec["configPatches"]):
        assert patch.get("match", {"context": "GATEWAY"})["context"] == "GATEWAY"
        value = patch["patch"]["value"]
        match patch["applyTo"], patch["patch"]["operation"]:
            case "LISTENER", "MERGE":
                merge(listener, value)
            case "NETWORK_FILTER", "MERGE":
                merge(manager, value["typed_config"])
            case "HTTP_ROUTE", "INSERT_FIRST":
                for host in manager["route_config"]["virtual_hosts"]:
                    host["routes"].insert(0, value)
            case "EXTENSION_CONFIG", "ADD":
                extensions[value["name"]] = value
            case "HTTP_FILTER", "INSERT_BEFORE":
                before = patch["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"]
                position = [it["name"] for it in manager["http_filters"]].index(before)
                extension = extensions[value["name"]]
                assert value["config_discovery"]["type_urls"] == [extension["typed_config"]["@type"]]
                manager["http_filters"].insert(position, extension)
            case other:
                raise AssertionError(f"no such patch is known here: {other}")


class Meshed(Split):
    """`signalbox serve`, and an Istio ingress gateway.

    The team's own part is a route for all other traffic, to the default upstream, and any JWT filter. `rivals` are
    routes of the team's that Istio happens to merge in before Signalbox's.
    """

    def __init__(self, folder, config, files=None, env=None, mode="pair", workers=1, attach=None, rivals=(), edit=None):
        super().__init__(folder, config, files, env, mode, edit)
        self.workers, self.attach, self.rivals = workers, attach or ATTACHMENTS[mode], list(rivals)

    def download(self, code):
        """istio-agent fetches a module, checks it, and gives Envoy the file."""
        assert code["remote"]["http_uri"]["uri"] == f"http://{SIDECAR}/filter.wasm"
        module = request(self.sidecar_url + "/filter.wasm").body
        assert hashlib.sha256(module).hexdigest() == code["remote"]["sha256"]
        (self.folder / "filter.wasm").write_bytes(module)
        return {"local": {"filename": str(self.folder / "filter.wasm")}}

    def bootstrap(self):
        manifests = render(self.config, "istio", "--attach", self.attach, env=self.env)
        options = ["--listen", f"127.0.0.1:{self.port}", "--admin-port", self.admin_port]
        (plain,) = render(self.config, "envoy", *options, env=self.env)
        (listener,), clusters = plain["static_resources"]["listeners"], plain["static_resources"]["clusters"]
        network_filter = listener["filter_chains"][0]["filters"][0]
        theirs = network_filter["typed_config"]
        own_routes = [it for it in theirs["route_config"]["virtual_hosts"][0]["routes"] if "headers" not in it["match"]]
        *authentication, router = [it for it in theirs["http_filters"] if not it["name"].startswith("signalbox")]

        (service,) = specs(manifests, "VirtualService")
        routes = [*self.rivals, *map(route, service["http"]), *own_routes]
        plugins = [it for it in manifests if it["kind"] in ["WasmPlugin", "TrafficExtension"]]
        plugins.sort(key=lambda it: -it["spec"]["priority"])
        network_filter["typed_config"] = manager = {
            "@type": theirs["@type"],
            "stat_prefix": "outbound_0.0.0.0_8080",
            # Istio's defaults, where they are not Envoy's, with ENABLE_100_CONTINUE_HEADERS=false as the manual asks.
            "stream_idle_timeout": "0s",
            "normalize_path": True,
            "use_remote_address": True,
            "upgrade_configs": [{"upgrade_type": "websocket"}],
            "route_config": {
                "ignore_port_in_host_matching": True,
                "virtual_hosts": [{"name": "gateway", "domains": service["hosts"], "routes": routes}],
            },
            "http_filters": [*authentication, *map(plugin_filter, plugins), router],
        }
        del listener["per_connection_buffer_limit_bytes"]
        apply_patches(manifests, listener, manager)
        for vm in (it["typed_config"].get("config", {}).get("vm_config") for it in manager["http_filters"]):
            if vm:
                vm["code"] = self.download(vm["code"])
        if self.edit:
            self.edit(listener, manager)

        clusters[0] = cluster("outbound|8081||" + SIDECAR.partition(":")[0], "127.0.0.1", self.sidecar_port)
        clusters += map(external_cluster, specs(manifests, "ServiceEntry"), specs(manifests, "DestinationRule"))
        kept = ["cluster_manager", "listener_manager", "server", "cluster.xds-grpc", "wasm"]
        plain["stats_config"] = {"stats_matcher": {"inclusion_list": {"patterns": [{"prefix": it} for it in kept]}}}
        return plain

    def start_envoy(self):
        run_envoy(self, self.bootstrap())


def run_envoy(stack, bootstrap):
    program = os.environ.get("SIGNALBOX_ENVOY") or shutil.which("envoy")
    flags = ["--concurrency", stack.workers, "--disable-hot-restart", "--log-level", "warn"]
    stack.envoy = stack.spawn(program, "--config-yaml", json.dumps(bootstrap), *flags)
    ready = f"http://127.0.0.1:{stack.admin_port}/ready"
    wait_for(lambda: stack.envoy.poll() is not None or request(ready).status == 200, START_SECONDS)
    assert stack.envoy.poll() is None, stack.log


def pytest_configure():
    harness.Up = Meshed
