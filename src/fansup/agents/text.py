"""Reading an outcome from words, for programs and errors that offer nothing better.

Only the last thing that a program says counts. A refusal further up was survived, unless all that
follows it is advice or a farewell.
"""

import re
from dataclasses import replace
from datetime import tzinfo

from fansup.agents import lookalikes, speakers
from fansup.agents.lines import LINE, one_line, plain
from fansup.agents.messages import Message, last_messages
from fansup.agents.resets import Reset, find_reset, read_reset
from fansup.agents.wordings import (
    KINDS,
    NO_CREDIT,
    NO_REASON,
    OWN_FAULT,
    STATED_WAIT,
    UNTRUE_WAIT,
    Kind,
    normalise,
)
from fansup.core.outcomes import TRIPPING, Basis, Outcome, Verdict

SHORT_WAIT = 120
"""A stated wait of up to this many seconds is a throttle. A longer one is a quota."""

_LONGEST_ERROR = 8000
_LONGEST_ADVICE = 800
_MOST_TRAILERS = 12
_BY_STATUS = {
    401: Outcome.AUTH,
    402: Outcome.AUTH,
    408: Outcome.TRANSIENT,
    429: Outcome.RATE_LIMITED,
    529: Outcome.OVERLOADED,
}

_ADVICE = re.compile(
    r"\W{0,6}(?:please|try|retry|suggested|to (?:increase|continue|get|keep|use)|visit|see|check|contact|ask"
    r"|upgrade|switch|use|run|add|wait|learn|read|for (?:more|help|details)|more info|need|what|or|if"
    r"|(?:your |the )?(?:\w+ ){0,2}(?:will )?(?:resets?|renews?)|you (?:can|will)"
    r"|the api provider|https?|/[a-z-]+ )\b",
    re.IGNORECASE,
)
_ON_TOPIC = re.compile(
    r"limit|quota|usage|access|upgrade|plan|credit|billing|model|again|reset|renew|retry|wait|later"
    r"|log ?in|sign|auth|key|admin|support|overage|https?:",
    re.IGNORECASE,
)
_AGENT = "(?:claude|codex|gemini|opencode|aider|copilot|agent)"
_RUNNER = rf"(?:{_AGENT}|code|cli|process|child|command|script|program|run|execution)"
# What wrappers and runtimes add on their way out. It reports the failure, and is no new one.
_FAREWELL = re.compile(
    "|".join(
        (
            rf"^\W*(?:\w+[:\]] )?(?:the )?(?:{_RUNNER} ){{0,3}}(?:\w+ with )?(?:non-zero )?"
            r"exit(?:ed|ing)?\b.{0,30}\b(?:code|status)\b",
            rf"\bcommand .{{0,30}}{_AGENT}.{{0,2000}} returned non-zero exit status",
            rf"^\W*(?:\w+[:\]] )?(?:{_RUNNER} ){{1,3}}(?:failed|finished|stopped)\W*$",
            r"^\W*(?:\w+[:\]] )?(?:exiting|aborting|aborted|giving up|stopping"
            r"|shutting down|(?:good)?bye)\b",
            r"^(?:done\W*$|node\.js v|traceback|during handling|the above exception)",
            r"^\W*(?:\w+[:\]] )?(?:failed|unable) to (?:\w+ ){1,2}(?:provider|model|completion|llm)\b",
            r"^\W*(?:\w+[:\]] )?(?:(?:all|max\w*|\d+|api|llm|model) ){1,2}(?:retries|attempts|call|request)"
            r" (?:failed|exhausted|exceeded)\W*(?:after \d+ \w+\W*)?$",
            r"^g?make(?:\[\d+\])?: (?:\*\*\*|leaving)",
            r"^\W*(?:request|trace|session|conversation)[ _-]?id\b",
            r"^\W*(?:total )?(?:cost|duration|tokens|turns|steps|usage|elapsed|time|real|user|sys)\b"
            r"[^.]{0,30}\d",
            r"\b(?:session|logs?|report|transcript|history) (?:\w+ )?(?:saved|written|ended|available)\b",
            r"^tokens used|^[\d,]+$|^[\]}),;\s]+$",
        )
    ),
    re.IGNORECASE,
)
_FIELD = re.compile(r"\W{0,6}\w+(?: \w+)?: +\S+")
_COMPLAINT = re.compile(
    r"error|exception"
    r"|\b(?:fatal|fail(?:ed|ure|s)?|panic(?:ked)?|cannot|could not|denied|not found|no such)\b",
    re.IGNORECASE,
)


def classify_error(
    text: str,
    now: float,
    zone: tzinfo | None = None,
    *,
    status: int | None = None,
    retry_after: str | None = None,
) -> Verdict:
    """Read an error that is known to come from a model's provider, or from an agent about one.

    The words outrank the HTTP status. `retry_after` is that header's value, in seconds or as a date.
    """
    text = plain(text[:_LONGEST_ERROR])
    kind = _find_kind(normalise(text))
    outcome = kind.outcome if kind else Outcome.FAILED
    vague = kind is None or kind.name == NO_REASON or (outcome is Outcome.TRANSIENT and status in (429, 529))
    if status is not None and vague:
        outcome = _BY_STATUS.get(status, Outcome.TRANSIENT if 500 <= status < 600 else Outcome.FAILED)
    reset = find_reset(text, now, zone)
    if reset and kind is None and outcome is Outcome.FAILED and STATED_WAIT.pattern.search(normalise(text)):
        outcome = STATED_WAIT.outcome
    if reset is None and retry_after and outcome is not Outcome.AUTH:
        reset = read_reset(retry_after, now, zone)
    verdict = _weigh(outcome, kind, reset, one_line(text) or (f"HTTP {status}" if status else ""), now)
    unexplained = outcome is Outcome.FAILED and vague and status != 413
    return replace(verdict, basis=Basis.UNKNOWN_ERROR) if unexplained else verdict


def classify_output(stdout: str, stderr: str, now: float, zone: tzinfo | None = None) -> Verdict:
    """Read what a program left when it failed. Any of it may be about something other than a model."""
    verdict = _read_streams(last_messages(stdout), last_messages(stderr), now, zone)
    if verdict.outcome is not Outcome.FAILED:
        return replace(verdict, basis=Basis.TEXT)
    kind = _find_kind(normalise(verdict.evidence))
    return replace(verdict, basis=Basis.REPORT if kind and kind.name == OWN_FAULT else Basis.NOTHING)


def _read_streams(output: list[Message], errors: list[Message], now: float, zone: tzinfo | None) -> Verdict:
    complaint = _last_complaint(errors)
    tests_ran = any(lookalikes.TEST_OUTPUT.search(message.text) for message in output[:1])
    verdict = _last_refusal(errors, now, zone)
    if verdict and not (tests_ran and verdict.outcome in TRIPPING):
        return verdict
    # The streams cannot be put in order, so an error of the program's own casts doubt on stdout.
    verdict = _last_refusal(output, now, zone)
    if verdict and not (complaint and verdict.outcome in TRIPPING):
        return verdict
    telling = complaint or _last_complaint(output) or _last_words(errors) or _last_words(output)
    return Verdict(Outcome.FAILED, one_line(telling or "".join(m.text for m in (errors or output)[:1])))


def _find_kind(words: str) -> Kind | None:
    return next((kind for kind in KINDS if kind.pattern.search(words)), None)


def _weigh(outcome: Outcome, kind: Kind | None, reset: Reset | None, evidence: str, now: float) -> Verdict:
    """Let the stated wait settle what the words leave open."""
    if reset is None or outcome is Outcome.FAILED:
        return Verdict(outcome, evidence)
    short = reset.at - now <= SHORT_WAIT
    if outcome is Outcome.AUTH:
        # Credit that comes back by itself needs no person.
        if kind is None or kind.name != NO_CREDIT:
            return Verdict(outcome, evidence)
        outcome = Outcome.QUOTA
    if outcome is Outcome.QUOTA and short and reset.relative:
        if kind and kind.name == UNTRUE_WAIT:
            return Verdict(outcome, evidence)
        outcome = Outcome.RATE_LIMITED
    elif outcome is Outcome.RATE_LIMITED and not short:
        outcome = Outcome.QUOTA
    return Verdict(outcome, evidence, reset.at)


def _last_refusal(messages: list[Message], now: float, zone: tzinfo | None) -> Verdict | None:
    advice = ""
    found = None
    survived = False
    for message in messages[:_MOST_TRAILERS]:
        text = message.text
        if message.from_agent:
            return classify_error(text, now, zone)
        if message.data:
            break
        survived = survived or bool(lookalikes.RECOVERY.search(text))
        if lookalikes.WARNING.search(text):
            advice = ""
            continue
        if lookalikes.is_quotation(text):
            break
        whole = f"{text}\n{advice}".strip()
        verdict = _read_refusal(whole, now, zone)
        if verdict and (verdict.outcome is Outcome.FAILED or (survived and verdict.outcome in TRIPPING)):
            return None
        found = verdict or found
        advises = _ADVICE.match(text) or (verdict is None and _explains(text))
        if advises and len(whole) <= _LONGEST_ADVICE and _ON_TOPIC.search(text):
            advice = whole
        elif verdict or not _is_farewell(text):
            break
    return found


def _explains(text: str) -> bool:
    return (speakers.is_addressed(text) or speakers.names_provider(text)) and not _COMPLAINT.search(text)


def _is_farewell(text: str) -> bool:
    if _FAREWELL.search(text) or text.startswith("Retrying"):
        return True
    return bool(_FIELD.fullmatch(text)) and not _COMPLAINT.search(text)


def _read_refusal(message: str, now: float, zone: tzinfo | None) -> Verdict | None:
    """None if it has no words of refusal, and `failed` if it has them but is not the provider's."""
    words = normalise(lookalikes.without_mentions(message))
    reset = find_reset(message, now, zone)
    kind = _find_kind(words)
    if kind is None and reset and _asks_to_wait(message, words, reset.at - now):
        kind = STATED_WAIT
    if kind is None:
        return None
    verdict = _weigh(kind.outcome, kind, reset, _evidence(message, kind), now)
    ends = verdict.resets_at is not None
    if speakers.names_other_service(message) or (
        verdict.outcome in TRIPPING and not speakers.may_trip(message, kind, ends)
    ):
        return None if kind is STATED_WAIT else Verdict(Outcome.FAILED, verdict.evidence)
    return verdict


def _asks_to_wait(message: str, words: str, wait: float) -> bool:
    refuses = _COMPLAINT.search(message) or speakers.is_addressed(message)
    trusted = wait <= SHORT_WAIT or speakers.names_provider(message)
    return bool(refuses and trusted and STATED_WAIT.pattern.search(words))


def _evidence(message: str, kind: Kind) -> str:
    lines = message.splitlines()
    if len(" ".join(message.split())) > LINE:
        lines = next(
            (lines[i:] for i, line in enumerate(lines) if kind.pattern.search(normalise(line))), lines
        )
    return one_line(" ".join(lines))


def _substance(messages: list[Message]) -> list[Message]:
    return [
        message
        for message in messages[:_MOST_TRAILERS]
        if not (lookalikes.WARNING.search(message.text) or _FAREWELL.search(message.text[:LINE]))
    ]


def _last_complaint(messages: list[Message]) -> str:
    recent = _substance(messages)[:3]
    return next((m.text for m in recent if m.from_agent or (not m.data and _COMPLAINT.search(m.text))), "")


def _last_words(messages: list[Message]) -> str:
    return next((message.text for message in _substance(messages)), "")
