"""Tickets as the filter gets them. Envoy's route to the loop is pointed at a server that records them."""

import base64
import json

import pytest
from harness import Split, Upstream, chat, request, wait_for, write_files


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    def divert(_, manager):
        for route in manager["route_config"]["virtual_hosts"][0]["routes"]:
            if route.get("route", {}).get("cluster") == "signalbox":
                route["route"]["cluster"] = "signalbox_upstream_recorder"

    with Upstream("model") as model, Upstream("recorder") as recorder:
        config = {
            "upstreams": {"model": {"url": model.url}, "recorder": {"url": recorder.url}},
            "identity": {"user": {"header": "x-user"}},
            "tickets": {"keys": [{"env": "OLD"}], "lifetime_s": 3},
            "routes": [{"upstream": "model", "checks": {}}],
        }
        with Split(tmp_path_factory.mktemp("tickets"), config, env={"OLD": "1", "NEW": "2"}, edit=divert) as stack:

            def issue():
                stack.post(chat("hello"), {"x-user": "ann"})
                return recorder.last.headers["x-signalbox-ticket"]

            def show(ticket, text="hello", endpoint="chat/completions"):
                return request(f"{stack.sidecar_url}/v1/loop/{endpoint}", chat(text), {"x-signalbox-ticket": ticket})

            yield stack, config, issue, show


def test_a_ticket_admits_only_its_own_request(world):
    _, _, issue, show = world
    ticket = issue()
    assert show(ticket).text == "model"
    for refused in [show(ticket, "goodbye"), show(ticket, endpoint="messages")]:
        assert refused.status == 403 and "another request" in refused.error


def test_a_forged_ticket_is_refused(world):
    _, _, issue, show = world
    claims, seal = issue().split(".")
    altered = json.loads(base64.urlsafe_b64decode(claims + "=="))
    altered[1]["caller"]["user"] = "bob"
    altered = base64.urlsafe_b64encode(json.dumps(altered).encode()).decode().rstrip("=")
    for forged in [f"{altered}.{seal}", f"{claims}.{'0' * 64}", claims, "."]:
        assert (show(forged).status, "no ticket" in show(forged).error) == (403, True)


def test_a_ticket_expires(world):
    _, _, issue, show = world
    ticket = issue()
    wait_for(lambda: show(ticket).status == 403, 10)
    assert "expired" in show(ticket).error


def test_keys_rotate(world):
    stack, config, issue, show = world

    def use(*keys):
        write_files(stack.folder, {"signalbox.yaml": {**config, "tickets": {"keys": [{"env": key} for key in keys]}}})

    def lifetime_is_long(ticket):
        return json.loads(base64.urlsafe_b64decode(ticket.split(".")[0] + "=="))[0] > started + 30

    started = json.loads(base64.urlsafe_b64decode(issue().split(".")[0] + "=="))[0]
    use("OLD", "NEW")
    wait_for(lambda: lifetime_is_long(issue()))
    old = issue()
    use("NEW")
    wait_for(lambda: show(old).status == 403)
    new = issue()
    use("OLD", "NEW")
    wait_for(lambda: show(old).status == 200)
    assert show(new).status == 200
