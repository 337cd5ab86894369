"""A gateway between a client and the simulated provider, with an overseer that notes what it is told."""

import contextlib
import http.client
import json
import math
import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from fansup.agents.base import Answered, Metered, MetLimit, Refused
from fansup.core.policy import Backoff
from fansup.gateway.address import Address
from fansup.gateway.listener import Waiting
from fansup.gateway.server import Gateway
from fansup.simulator.replies import Raw
from tests.simulator.scripts import in_turn
from tests.simulator.vendors import Provider

KEY = "sk-made-up-key-4f9c"
QUESTION = {"model": "claude-opus-5", "stream": True, "messages": [{"role": "user", "content": "Hello."}]}
QUICK = Backoff(0.01, 0.02)
STREAM = ("content-type", "text/event-stream")
JSON = ("content-type", "application/json")


def event(name, **fields):
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()


START = event("message_start")
BLOCK = event("content_block_start", index=0)
STOP = event("message_stop")
OVERLOAD = event("error", error={"type": "overloaded_error", "message": "Overloaded"})


def stream(chunks, *headers):
    return Raw(200, chunks, [STREAM, *headers])


def error(status, message, *headers, **fields):
    body = {"type": "error", "error": {"type": "some_error", "message": message, **fields}}
    return Raw(status, [json.dumps(body).encode()], [JSON, *headers])


def subagent(name):
    return {"x-claude-code-session-id": "session", "x-claude-code-agent-id": str(name)}


class Notes:
    def __init__(self, upstream):
        self.upstreams = {"a": upstream, "b": upstream}
        self.stagger = 0.0
        self.limits = {}
        self.now_waiting = Counter()
        self.waits = self.crowded = 0
        self.with_fallback = set()
        self.answers, self.retries, self.refusals, self.usages = [], [], [], []

    def upstream(self, tag):
        return self.upstreams.get(tag)

    def gap(self, tag):
        return self.stagger, 0.0

    def take_turn(self, tag):
        return 0

    def throttled_until(self, tag):
        return self.limits.get(tag, -math.inf)

    def has_fallback(self, tag):
        return tag in self.with_fallback

    def report(self, tag, event):
        match event:
            case Waiting(waits, crowded):
                self.crowded += waits and crowded
                self.now_waiting[tag] += 1 if waits else -1
                self.waits += waits
            case Answered():
                self.answers.append(tag)
            case Refused():
                self.retries.append(event)
            case MetLimit(verdict):
                self.refusals.append(verdict)
            case Metered(usage):
                self.usages.append(usage)


class Rig(contextlib.ExitStack):
    def start(self, *replies, script=None, backoff=QUICK, environ=None, **options):
        self.provider = self.enter_context(Provider(script or in_turn(*replies), **options))
        self.notes = Notes(self.provider.url)
        self._threads = self.enter_context(ThreadPoolExecutor(200))
        self.client = self.enter_context(
            httpx.Client(
                headers={"x-api-key": KEY},
                verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                trust_env=False,
                timeout=60,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            )
        )
        self._serving = self.enter_context(contextlib.ExitStack())
        self.serve(Address(), backoff, environ)

    def serve(self, address, backoff=QUICK, environ=None):
        self.gateway = self._serving.enter_context(contextlib.closing(address))
        server = Gateway(self.notes, backoff, address.listening, address.token, environ or {})
        self._serving.enter_context(server.in_thread())

    def stop(self):
        self._serving.close()

    def url(self, path="/v1/messages", tag="a"):
        return self.gateway.url(tag) + path

    def ask(self, headers=None, tag="a", **fields):
        return self.client.post(self.url(tag=tag), json=QUESTION | fields, headers=headers)

    def ask_later(self, *args, **options):
        return self._threads.submit(self.ask, *args, **options)

    def dial(self, headers=None):
        """Send a request whose connection the test can close at any moment."""
        connection = http.client.HTTPConnection("127.0.0.1", self.gateway.port)
        connection.request("POST", httpx.URL(self.url()).path, json.dumps(QUESTION).encode(), headers or {})
        return contextlib.closing(connection)

    def listen(self, headers=None):
        return self.client.stream("POST", self.url(), json=QUESTION, headers=headers)
