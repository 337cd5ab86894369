"""Text that repeats the words of a refusal without being one: tests, source code, warnings, remarks."""

import re

from fansup.classify.reset_time import is_time_word
from fansup.classify.wordings import ORDINARY, Kind, normalise, patterns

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


_PROVIDER = patterns("speakers", "providers")
_OPENING = patterns("speakers", "openings")
_ADDRESS = patterns("speakers", "addresses")
_SERVICE = patterns("speakers", "services")
_CARRIER = patterns("speakers", "carriers")
_RESELLER = patterns("speakers", "resellers")

_LINK = re.compile(r"https?://(?!localhost|127\.)[\w./-]+")
_REQUESTED = re.compile(
    r"(?:\b(?:url|requesting|request to|fetch|GET|Get|POST|Post|PUT)\W{1,3}https?://|host=')(?!localhost|127\.)"
)
_PACKAGE = re.compile(r"([a-z]\w+)\.[\w.]+: ")
_LIBRARY = re.compile(r"(?:-packages|node_modules)[/\\](@?[\w-]{1,60}(?:[/\\][\w-]{1,60})?)")
_NAME = re.compile(r"\b[A-Z][a-z]{2}\w*|\b[a-z][\w-]{1,60}(?=:|\.[a-zA-Z])|\b[A-Z]{2,}(?=_)|^[a-z]+_\w+")
_FIRST_SENTENCE_END = re.compile(r"[{\n(]|\. | [·∙] ")
_CLAUSE_END = re.compile(r"[.!?;] |(?<!:): |[{}\"·∙\[\]()=]|(?<!\w)'|'(?!\w)| [-–—] ")
_WHAT_FOR = re.compile(r"\w*(?: \w+)? (?:for|on|in|of|at|from|to)(?: [\w'-]+){1,4}")
_LONGEST_PHRASE = 60


def names_provider(message: str) -> bool:
    words = normalise(message)
    links = [link for link in _LINK.findall(message) if ".git" not in link]
    if any(map(_PROVIDER.search, [words, *links])) or _ADDRESS.search(message):
        return True
    return bool(_OPENING.search(words)) and not links


def raised_by_sdk(stream: str) -> bool:
    """Whether the innermost library in a stream's stack trace is a provider's."""
    libraries = _LIBRARY.findall(stream)
    innermost = libraries[-1:] if "Traceback" in stream else libraries[:1]
    return any(_PROVIDER.search(normalise(library)) for library in innermost)


def names_stranger(message: str) -> bool:
    """Whether the message is about another service, or comes from a site or a library of no provider."""
    words = normalise(message)
    if _SERVICE.search(words):
        return not (_RESELLER.search(words) or _ADDRESS.search(message))
    package = _PACKAGE.match(message)
    foreign = _REQUESTED.search(message) or (package and not _CARRIER.fullmatch(package[1]))
    return bool(foreign) and not names_provider(message)


def is_plain_refusal(message: str, words: str, kind: Kind) -> bool:
    """Whether a message has no link, and only ordinary words in its opening names and its refusal."""
    found = kind.pattern.search(words)
    names = _NAME.findall(_FIRST_SENTENCE_END.split(message, maxsplit=1)[0])
    if not found or _LINK.search(message) or not is_ordinary(normalise(" ".join(names))):
        return False
    lead = _CLAUSE_END.split(words[: found.start()])[-1]
    subject = _WHAT_FOR.match(_CLAUSE_END.split(words[found.end() :])[0])
    # A long match covers whole sentences, which always hold unusual words, so it is not tested for them.
    return len(found[0]) > _LONGEST_PHRASE or is_ordinary(lead + found[0] + (subject[0] if subject else ""))


def is_ordinary(words: str) -> bool:
    """Whether normalised text speaks only of usage, errors, times and providers."""
    rest = re.findall(r"\b[a-z]{2,}\b", _PROVIDER.sub(" ", words))
    return all(word in ORDINARY or is_time_word(word) for word in rest)
