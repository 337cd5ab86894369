import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fansup.simulator import replies
from fansup.simulator.account import Account
from fansup.simulator.replies import Answer, Shell, ToolCall, Tools, UsageLimit
from fansup.simulator.scripts import metered
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
GEMINI = "/v1beta/models/m:streamGenerateContent?alt=sse"
BODIES = {
    MESSAGES: {
        "model": "m",
        "stream": True,
        "messages": [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": [{"type": "text", "text": "Hm"}]},
            {"role": "user", "content": [{"type": "tool_result", "content": "42"}]},
        ],
    },
    RESPONSES: {
        "model": "m",
        "stream": True,
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]},
            {"type": "function_call_output", "output": "42"},
        ],
    },
    GEMINI: {
        "contents": [
            {"role": "user", "parts": [{"text": "Hello"}]},
            {"role": "user", "parts": [{"functionResponse": {"response": {"output": "42"}}}]},
        ]
    },
}


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, limits=httpx.Limits(), timeout=30) as client:
        yield client


@pytest.fixture
def ask(client):
    return lambda provider, path=MESSAGES, **options: client.post(
        provider.url + path, **{"json": BODIES[path], **options}
    )


def events(response):
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


@pytest.mark.parametrize("path", BODIES)
def test_a_request_reads_the_same_in_every_format_and_under_a_prefix(path, client):
    with Provider(in_turn(Answer("Hi there"))) as provider:
        response = client.post(f"{provider.url}/unit/7{path}", json=BODIES[path], headers={"X-Tag": "a"})
    (request,) = provider.requests
    assert (request.model, request.user_text, request.tool_results) == ("m", "Hello", ["42"])
    assert (request.path, request.headers["x-tag"]) == (f"/unit/7{path}", "a")
    assert "Hi there" in str(events(response))


@pytest.mark.parametrize(
    ("path", "tool"), [(MESSAGES, "Bash"), (RESPONSES, "exec_command"), (GEMINI, "run_shell_command")]
)
def test_a_shell_call_takes_the_name_that_the_client_knows(path, tool, ask):
    with Provider(in_turn(Shell("ls"))) as provider:
        assert f'"name": "{tool}"' in ask(provider, path).text


@pytest.mark.parametrize("path", BODIES)
def test_each_failure_has_its_status(path, ask):
    expected = {
        replies.Overloaded(): 529 if path == MESSAGES else 503,
        replies.Throttled(2): 429,
        UsageLimit(time.time() + 60): 429,
        replies.Unauthorised(): 401,
        replies.ServerError(): 500,
        replies.OverloadedInStream(): 200,
    }
    with Provider(in_turn(*expected)) as provider:
        assert [ask(provider, path).status_code for _ in expected] == list(expected.values())


def test_several_tool_calls_come_in_one_message_that_need_not_stream(ask):
    calls = [ToolCall("Agent", {"prompt": str(number)}) for number in range(3)]
    with Provider(in_turn(Tools(calls))) as provider:
        message = ask(provider, json={"model": "m", "messages": []}).json()
    assert [block["input"]["prompt"] for block in message["content"]] == ["0", "1", "2"]
    assert message["stop_reason"] == "tool_use"


@pytest.mark.parametrize(("text", "count"), [("", 2), ("Half of it", 5)])
def test_a_stream_can_break_before_or_after_content(text, count, ask):
    with Provider(in_turn(replies.OverloadedInStream(text))) as provider:
        stream = events(ask(provider))
    assert len(stream) == count
    assert stream[-1]["error"]["type"] == "overloaded_error"


def test_an_api_key_meets_a_spend_cap_in_place_of_a_plan_limit(ask):
    with Provider(in_turn(UsageLimit(1_800_000_001))) as provider:
        response = ask(provider, headers={"x-api-key": "made-up-key"})
    assert response.status_code == 400
    assert "regain access on 2027-01-15 at 08:01 UTC" in response.text


def test_one_connection_serves_many_requests_and_a_chunked_body():
    with Provider(in_turn(Answer())) as provider:
        connection = http.client.HTTPConnection(provider.url.removeprefix("http://"))
        sockets = set()
        for body in (b'{"model": "a"}', iter([b'{"model"', b': "b"}']), b'{"model": "c"}'):
            connection.request("POST", MESSAGES, body)
            connection.getresponse().read()
            sockets.add(connection.sock)
        connection.close()
    assert [request.model for request in provider.requests] == ["a", "b", "c"]
    assert len(sockets) == 1


def test_other_requests_do_not_reach_the_script(client):
    with Provider(in_turn(Answer())) as provider:
        assert client.get(provider.url + "/v1/models").status_code == 404
        assert client.post(provider.url + MESSAGES, content="{").status_code == 400
        assert client.post(provider.url + MESSAGES + "/count_tokens", json={}).json()["input_tokens"]
    assert provider.requests == []


def test_many_requests_are_held_at_once(ask):
    count = 60
    everyone = threading.Barrier(count, timeout=30)
    with (
        Provider(lambda request: Answer(str(everyone.wait()))) as provider,
        ThreadPoolExecutor(count) as pool,
    ):
        assert set(pool.map(lambda _: ask(provider).status_code, range(count))) == {200}


def test_a_mistake_in_the_script_is_raised_at_the_end(ask):
    with pytest.raises(ZeroDivisionError), Provider(lambda request: 1 / 0) as provider:
        assert ask(provider).status_code == 500


def test_a_metered_script_reports_the_quota_and_then_refuses(ask):
    account = Account(quota=(2, 3600), ceiling=1)
    with Provider(metered(account, in_turn(Answer(delay=0.01)))) as provider:
        responses = [ask(provider) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    used = [response.headers["anthropic-ratelimit-unified-5h-utilization"] for response in responses]
    assert used == ["0.5", "1", "1"]
    assert account.in_flight == 0


def test_a_metered_throttle_says_how_long_to_wait(ask):
    with Provider(metered(Account(bucket=(1, 1 / 600)), in_turn(Answer()))) as provider:
        ask(provider)
        assert 500 < int(ask(provider).headers["retry-after"]) <= 600
