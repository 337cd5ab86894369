"""Text that repeats the words of a refusal without being one: tests, source code, warnings, remarks."""

import re

from fansup.agents.wordings import Kind, patterns

TEST_OUTPUT = patterns("lookalikes", "tests", re.MULTILINE)
WARNING = patterns("lookalikes", "warnings")
RECOVERY = patterns("lookalikes", "recoveries")
_SOURCE = patterns("lookalikes", "source", re.MULTILINE)
_BUG = patterns("lookalikes", "bugs", re.MULTILINE)
_MENTION = patterns("lookalikes", "mentions")
_NOT_YET = patterns("lookalikes", "not_yet")
_REMARK = patterns("lookalikes", "remarks")
_PREDICATE = patterns("lookalikes", "predicates")
_SENTENCE_END = re.compile(r"[.!?] |[{\"·∙]|\b(?:error|failed): ")


def is_quotation(message: str) -> bool:
    """Whether the message is test output, a search hit, source code or a bug in the program."""
    return any(pattern.search(message) for pattern in (TEST_OUTPUT, _SOURCE, _BUG))


def without_mentions(message: str) -> str:
    return _MENTION.sub("…", message)


def is_remark(words: str, kind: Kind) -> bool:
    """Whether normalised text only talks about a refusal of this kind, or warns that one is near."""
    found = kind.pattern.search(words)
    if not found or _NOT_YET.search(words):
        return True
    sentence = _SENTENCE_END.split(words[: found.start()])[-1]
    return bool(_REMARK.search(sentence) or _PREDICATE.match(words, found.end()))
