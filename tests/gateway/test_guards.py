"""The gateway carries credentials: who can reach it, and where they can go."""

import http.client
import logging
import math
import os
import socket

import psutil
import pytest

from fansup.common.errors import UserError
from fansup.gateway.address import Address
from fansup.gateway.exchange import LARGEST_BODY
from fansup.gateway.upstream import check_upstream
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Overloaded, Raw
from tests.gateway.rig import KEY
from tests.project import eventually
from tests.simulator.scripts import in_turn


def status_of(rig, method, path, headers=None):
    """httpx would tidy the path and the headers before they are sent."""
    connection = http.client.HTTPConnection("127.0.0.1", rig.gateway.port, timeout=60)
    connection.request(method, path, headers=headers or {})
    with connection.getresponse() as response:
        connection.close()
        return response.status


def test_it_listens_on_loopback_only_and_no_child_inherits_the_socket(rig):
    rig.start(Answer())

    [listener] = [
        one
        for one in psutil.Process().net_connections()
        if one.status == psutil.CONN_LISTEN and one.laddr.port == rig.gateway.port
    ]

    assert listener.laddr.ip == "127.0.0.1"
    assert not os.get_inheritable(listener.fd)


def test_each_gateway_has_a_long_token_of_its_own():
    one, other = Address(), Address()
    one.close()
    other.close()

    assert one.token != other.token
    assert len(one.token) >= 32


def test_nothing_goes_upstream_without_the_token_and_a_known_tag(rig):
    seen = []
    rig.start(Answer(), side=lambda request: seen.append(request) or Raw(200))
    token = rig.gateway.token
    paths = ["/", "/v1/models", f"/{token[:-1]}/a/x", f"/{token}", f"/{token}/c/x", f"/{token}/a/%2e%2e/x"]

    assert [status_of(rig, "GET", path) for path in paths] == [404] * len(paths)
    assert not seen


@pytest.mark.parametrize(
    ("header", "own"), [("x-fansup-token", ""), ("openai-project", ""), ("openai-project", "proj_1")]
)
def test_a_token_in_a_header_is_checked_and_does_not_go_upstream(rig, header, own):
    seen = []
    rig.start(Answer(), side=lambda request: seen.append(request.headers) or Raw(200))
    tokens = "", rig.gateway.token[:-1], rig.gateway.token

    statuses = [status_of(rig, "GET", "/-/a/x", {header: f"{token} {own}".strip()}) for token in tokens]

    assert statuses == [404, 404, 200]
    assert [headers.get(header) for headers in seen] == [own or None]


def test_a_request_cannot_choose_its_upstream(rig):
    seen = []
    rig.start(Answer(), side=lambda request: seen.append(request.path) or Raw(200))
    with Provider(in_turn(Answer())) as other:
        host = other.url.removeprefix("http://")

        status_of(rig, "GET", f"/{rig.gateway.token}/a//{host}/x", {"host": host})

    assert [path.lstrip("/") for path in seen] == [f"{host}/x"]


def test_any_text_can_be_a_tag(rig):
    rig.start(Answer())
    tag = "review:src/ü b.py#1?%"
    rig.notes.upstreams[tag] = rig.provider.url

    rig.ask(tag=tag)

    assert rig.notes.answers == [tag]


def test_a_redirect_is_passed_on_and_not_followed(rig):
    with Provider(in_turn(Answer())) as other:
        rig.start(Raw(307, headers=[("location", f"{other.url}/v1/messages")]))

        assert rig.ask().status_code == 307
        assert not other.requests


def test_a_body_that_is_announced_as_too_large_gets_a_413_unread(rig):
    rig.start(Answer())
    headers = {"content-length": str(LARGEST_BODY + 1)}

    assert status_of(rig, "POST", f"/{rig.gateway.token}/a/v1/messages", headers) == 413


def test_a_body_that_grows_too_large_gets_a_413(rig):
    rig.start(Answer())

    response = rig.client.post(rig.url(), content=iter([bytes(LARGEST_BODY // 64)] * 64 + [b"!"]))

    assert (response.status_code, response.json()["error"]["type"]) == (413, "request_too_large")
    assert rig.provider.connections == 0


def test_it_logs_nothing_even_about_a_malformed_request_or_its_own_fault(rig, caplog, capfd):
    caplog.set_level(logging.INFO)
    caplog.handler.addFilter(lambda record: record.threadName == "gateway")
    rig.start(Overloaded(), Answer())
    rig.ask()
    with socket.create_connection(("127.0.0.1", rig.gateway.port)) as connection:
        connection.sendall(f"nonsense {KEY}\r\n\r\n".encode())
        connection.recv(1)
    rig.notes.answers = None

    response = rig.ask()
    rig.stop()

    assert response.json()["error"]["message"] == "fansup gateway: internal error (AttributeError)."
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


def test_a_port_that_another_gateway_serves_is_not_shared(rig):
    rig.start(Answer())

    with pytest.raises(OSError, match="listens"):
        Address(rig.gateway.port)


def test_it_cuts_off_what_waits_when_it_stops_and_can_come_back_at_the_same_address(rig):
    rig.start(Answer())
    rig.notes.limits["b"] = math.inf
    held = rig.ask_later(tag="b")
    eventually(lambda: rig.notes.now_waiting["b"])
    rig.ask()

    rig.stop()

    assert held.result().status_code == 503
    assert rig.notes.now_waiting["b"] == 0
    eventually(lambda: rig.provider.connections == 0)
    rig.serve(Address(rig.gateway.port, rig.gateway.token))
    assert rig.ask().status_code == 200


@pytest.mark.parametrize(
    "url",
    [
        "",
        "me:secret@host",
        "ftp://secret",
        "http://",
        "http://me:secret@host",
        "http://me:secret/x@host",
        "http://host:99999/secret",
        "http://host/?key=secret",
        "http://[secret",
        "http://a secret",
    ],
)
def test_an_unusable_upstream_is_refused_without_being_repeated(url):
    with pytest.raises(UserError, match="upstream") as refusal:
        check_upstream(url, {})

    assert "secret" not in str(refusal.value)
