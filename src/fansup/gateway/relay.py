"""Carrying one request upstream, as often as it takes, and its response back.

A request is sent again only while the client has received nothing. When time runs out, the client gets
the provider's last error as it came.
"""

import itertools
import os
import socket
import ssl
import time
from functools import partial
from random import Random

import httpx

from fansup.core.outcomes import RETRIED, TRIPPING, Outcome, Verdict
from fansup.core.policy import Backoff
from fansup.gateway import anthropic
from fansup.gateway.admission import Admission, Ticket
from fansup.gateway.exchange import Declined, Exchange
from fansup.gateway.headers import Headers, end_to_end, without_credentials
from fansup.gateway.listener import GatewayListener
from fansup.gateway.response import UpstreamResponse, offering_readable_codings
from fansup.gateway.upstream import Upstream

LAST_TRY = 0.9
"""The share of the client's patience after which nothing is sent: the last try needs time as well."""
LAST_LOOK = 0.95
"""The share after which a stream that has no content yet is passed on as it is."""
NETWORK_RETRIES = 3
"""How many network errors in a row are retried. It is few, so that a wrong address is reported soon."""

_LEAST_BACKOFF = 0.01
"""Retries are limited by time and not by count, so a backoff of zero would flood the provider."""
# Once connected, it is the client that decides how long an answer may take.
_TIMEOUTS = {"connect": 30.0}


class Relay:
    def __init__(self, listener: GatewayListener, backoff: Backoff) -> None:
        self._listener = listener
        self._backoff = Backoff(max(backoff.base, _LEAST_BACKOFF), max(backoff.longest, _LEAST_BACKOFF))
        self._rng = Random()
        self._admission = Admission(listener, self._rng)

    async def side_request(self, exchange: Exchange, upstream: Upstream, url: httpx.URL) -> None:
        request = _request(exchange, upstream, url, end_to_end(exchange.raw_headers))
        try:
            async with upstream.send(request) as response:
                await UpstreamResponse(response).pass_on(exchange)
        except httpx.TransportError as error:
            raise _unreachable(error) from None

    async def model_request(self, exchange: Exchange, upstream: Upstream, url: httpx.URL, tag: str) -> None:
        request = _request(
            exchange, upstream, url, offering_readable_codings(end_to_end(exchange.raw_headers))
        )
        patience = anthropic.patience(exchange.headers)
        ticket = Ticket(tag, upstream.host.decode(), exchange.arrived + LAST_TRY * patience)
        await self._enter(exchange, ticket, request)
        last: UpstreamResponse | None = None
        faults = 0
        for tries in itertools.count():
            try:
                async with upstream.send(request) as response, UpstreamResponse(response) as reply:
                    await reply.look(exchange.arrived + LAST_LOOK * patience)
                    verdict = self._report(exchange, tag, reply)
                    wait = self._wait(verdict, tries, ticket) if verdict else None
                    if verdict is None or wait is None:
                        await reply.pass_on(exchange, on_late_content=partial(self._listener.answered, tag))
                        return
                last, faults = reply if reply.whole else last, 0
                failure = Declined(
                    502, f"the provider's error broke off: {verdict.evidence}", worth_retrying=True
                )
            except httpx.TransportError as error:
                failure, faults = _unreachable(error), faults + 1
                if exchange.answering or not failure.worth_retrying:
                    raise failure from None
                verdict = Verdict(Outcome.TRANSIENT, str(failure))
                wait = self._wait(verdict, tries, ticket) if faults <= NETWORK_RETRIES else None
            if wait is None:
                break
            request.extensions.pop("trace", None)
            self._listener.retried(tag, verdict)
            if not await self._admission.admit(ticket, after=wait):
                break
        if last is None:
            raise failure
        await last.pass_on(exchange)

    async def _enter(self, exchange: Exchange, ticket: Ticket, request: httpx.Request) -> None:
        admission, names = self._admission, anthropic.conversation(exchange.headers)
        if names:
            first = not admission.knows((ticket.tag, names))
        else:
            first = anthropic.opens_conversation(exchange.body.content)
        if not await admission.admit(ticket, first=first):
            message = "service unavailable: requests are held for longer than this client waits."
            raise Declined(503, message, worth_retrying=True)
        if names:
            admission.remember((ticket.tag, names))

        async def restart_gap(event: str, _: object) -> None:
            # The next request may find a connection open, and would gain the time of this one's handshake.
            if event.endswith("send_request_body.complete"):
                admission.started(ticket)

        if first:
            request.extensions["trace"] = restart_gap

    def _report(self, exchange: Exchange, tag: str, reply: UpstreamResponse) -> Verdict | None:
        """Tell the listener what the response shows. Returns the verdict on an error that may be retried."""
        now, verdict = time.time(), None
        if reply.error:
            text = without_credentials(reply.error.text, exchange.headers)
            verdict = anthropic.judge(reply.error.status, reply.headers, text, now)
            if verdict.outcome in TRIPPING:
                self._listener.refused(tag, verdict)
        if usage := anthropic.usage(reply.headers, now):
            self._listener.metered(tag, usage)
        if reply.has_content:
            self._listener.answered(tag)
        if verdict and verdict.outcome in RETRIED and not anthropic.forbids_retry(reply.headers):
            return verdict
        return None

    def _wait(self, verdict: Verdict, tries: int, ticket: Ticket) -> float | None:
        """Return the wait before the next try, or None if the client would have given up by then."""
        left = ticket.deadline - time.monotonic()
        stated = max(0.0, (verdict.resets_at or 0) - time.time())
        if stated >= left:
            return None
        # Add jitter, so that requests which were given the same retry time do not all return at once.
        spread = stated * self._rng.uniform(1, 1.1)
        return min(max(spread, self._backoff.delay(tries, self._rng)), left)


def _request(exchange: Exchange, upstream: Upstream, url: httpx.URL, headers: Headers) -> httpx.Request:
    headers = [(b"host", upstream.host), *headers]
    if "transfer-encoding" in exchange.headers:
        headers.append((b"content-length", b"%d" % len(exchange.body.content)))
    extensions = {"timeout": _TIMEOUTS}
    return httpx.Request(exchange.method, url, headers=headers, stream=exchange.body, extensions=extensions)


def _unreachable(error: httpx.TransportError) -> Declined:
    """Describe a network error in fixed words. Its own text may quote the request's bytes, and so a key."""
    cause: BaseException | None = error
    reason = type(error).__name__
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "If a proxy signs it, name that authority's file in NODE_EXTRA_CA_CERTS."
            return Declined(
                502, f"the upstream's certificate is not trusted: {cause.verify_message}. {advice}"
            )
        if isinstance(cause, ssl.SSLError | socket.gaierror):
            reason = cause.strerror or reason
        elif isinstance(cause, OSError) and cause.errno:
            reason = os.strerror(cause.errno)
        # A group holds one failure for each address of the host.
        cause = (
            cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
        )
    return Declined(502, f"connection error on the way to the upstream ({reason}).", worth_retrying=True)
