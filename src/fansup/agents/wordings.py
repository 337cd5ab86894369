"""The kinds of refusal, and the words that providers use for each.

The patterns read text that `normalise` has prepared, so one spelling covers a sentence, an error code
and a class name. Every repeat is bounded, which keeps matching linear.
"""

import re
from dataclasses import dataclass

from fansup.core.outcomes import Outcome


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    outcome: Outcome
    pattern: re.Pattern[str]
    commonplace: bool = False
    """Any service could say this, so it counts only when it is known to come from a model's provider."""


def _kind(name: str, outcome: Outcome, *phrases: str, commonplace: bool = False) -> Kind:
    return Kind(name, outcome, re.compile("|".join(phrases)), commonplace)


def _status(codes: str) -> str:
    """A status where one is announced. Bare digits are as often a line number, a port or a count."""
    announced = (
        r"\b(?:status|code|http(?:/[\d.]+)?|error|rejected|returned|(?:request|refresh) failed)\W{1,5}"
    )
    return rf"(?:{announced}|^)(?:{codes})(?![\w%-]|[.,:/]\d)"


_NEAR = r"(?:[^\s.:;]{1,30}(?:\.\d\S{0,20})? ){0,5}"
_SPENT = r"(?:reached|exceeded|exhausted|hit|used up|depleted|spent|consumed)"
_HAS_SPENT = (
    r"(?:reached|exceed(?:ed|s)?|exhausted|hit|used(?: up| all|(?= your))|maxed out|(?:r[au]n )?out of|over)"
)
_CAP = r"(?:limits?|quotas?|cap|allowance|allocation|budget)"
_METERED = rf"(?:{_CAP}|usage|credits|requests|messages|prompts|tokens)"
_PERIOD = r"(?:daily|weekly|monthly|hourly|(?:\d+|five|seven)[ -]?(?:hours?|h|days?))"
_PLAN = (
    r"(?:usage|spend(?:ing)?|plan|subscription|free(?:[ -](?:tier|trial))?|premium requests?|cost|billing)"
)
_LACKING = r"(?:insufficient|not enough|out of|no(?: more| remaining)?|requires more)"
_EMPTY = (
    r"(?:is |are |has been |have been )?"
    r"(?:too low|exhausted|depleted|insufficient|used up|empty|\$0(?:\.00)?(?!\.?\d))"
)
_KEY = r"(?:(?:x[ -](?:goog-)?)?api[ -]?key|oauth (?:access )?(?:token|session)|subscription key)"
_LOGIN = r"(?:log|sign)(?:g?ed|g?ing)?[ -]?in"


def _spent(what: str) -> str:
    """Both orders: "weekly limit reached", and "you have reached your weekly limit"."""
    return rf"\b{what} {_NEAR}{_SPENT}\b|\b{_HAS_SPENT} {_NEAR}{what}\b"


OWN_FAULT = "this request can never succeed"
NO_CREDIT = "no credit"
NO_REASON = "an error that a gateway passes on with no reason"
UNTRUE_WAIT = "Google's daily quota"
"""This kind comes with advice to retry in a few seconds, although it lasts until the next day."""

# The first kind that matches decides. The message outranks the status, so the statuses come last.
KINDS = (
    _kind(
        OWN_FAULT,
        Outcome.FAILED,
        r"\b(?:prompt|input|request|message|conversation|payload|entity)(?: is| was)? too (?:long|large|big)",
        r"\bcontext[ -](?:window|length|limit|overflow|size)|\b1m context|\blong context",
        r"\binput token count|\boutput token (?:max|limit)|\bmax(?:imum)? (?:number of |session )?turns",
        r"\b(?:usd|max(?:imum)?) budget\b(?!:)|\bcontent (?:filter|policy|management)|\busage policy",
        r"\bmodel not found|\bissue with the selected model|\bmoderation\b|\b(?:invalid|unsupported) value",
        r"\b(?:unknown|invalid|unsupported|no such) model\b",
        r"\bmodel\b.{0,80}\b(?:does not exist|is not found)",
        r"\bmessage aborted error|\b(?:aborted|interrupted|cancell?ed) by (?:the )?user",
        r"\bturn (?:aborted|interrupted)",
    ),
    _kind(
        "a limit of the machine or the program",
        Outcome.FAILED,
        r"\b(?:disk|storage|memory|cpu|gpu|inode|file|size|recursion|depth"
        r"|stack|heap|time|step|turn|iteration"
        r"|tool[ -]calls?|character|line|upload|bandwidth|watch(?:er)?s?|process|thread|job|seat)"
        rf" (?:usage |space )?{_CAP}\b(?! ?[:=]? ?\d+ per)",
        r"\bthe next request would exceed",
        r"\bedquot\b|\bno space left|\bout of memory|\boom\b|\btoo many open files",
    ),
    _kind(
        "a race to refresh the login",
        Outcome.TRANSIENT,
        r"\banother .{0,40}process is refreshing|\busually transient",
    ),
    _kind(
        "a throttle that says it is no quota",
        Outcome.RATE_LIMITED,
        r"\bnot your usage limit|\btemporarily (?:limiting|rate[ -]limited)",
    ),
    _kind(
        "a plan that does not include this",
        Outcome.AUTH,
        r"\bquota exceeded .{0,200}\blimit: 0\b(?!\.\d)",
        r"\busage not included|\bnot (?:included|available) (?:in|on|with) your (?:\w+ ){0,2}plan",
        r"\bto use .{1,60} plan, upgrade",
        r"\bsubscription (?:has |is )?(?:expired|ended|inactive|required|lapsed)",
        r"\bno active subscription|\brequires an? (?:paid|active) plan",
        r"\b(?:requires|you need) an? (?:\w+ ){1,2}subscription",
    ),
    _kind(
        "no capacity",
        Outcome.OVERLOADED,
        r"\b(?:no|at|over|insufficient|out of) (?:full |max(?:imum)? )?capacity",
        r"\bcapacity (?:exceeded|constraints)|\bmodel capacity",
        r"\b(?:high|heavy) (?:demand|load|traffic)",
        r"\b(?:servers?|service|model|engine|system|provider)s? (?:is |are )?(?:\w+ )?busy",
        r"(?:^|[:\"'(\[] ?|\b(?:529|is|are|currently|temporarily|servers?|model|api|engine|service|error) )"
        r"overloaded\b(?! (?:function|method|operator|call|signature|value|constructor))",
    ),
    _kind(
        UNTRUE_WAIT,
        Outcome.QUOTA,
        r"\bper day per (?:project|user|model)",
    ),
    _kind(
        "a long window",
        Outcome.QUOTA,
        _spent(rf"(?:{_PERIOD}|today's|this (?:week|month)'s) {_NEAR}{_METERED}"),
        _spent(rf"{_METERED} (?:for|of) (?:today|(?:the|this) (?:day|week|month|billing))"),
        rf"(?:{_CAP}|exceeded)\b.{{0,200}}\bper[ -](?:\d+ )?(?:day|week|month|86400s)\b",
        r"\blimited to .{1,40}(?:/ ?|per |a )(?:day|week|month)\b",
        rf"\bper[ -](?:day|week|month) {_CAP} {_SPENT}|\btoo many \w+ per day|\b[rt]pd (?:rate )?limit",
        rf"\b(?:{_CAP} {_SPENT}|reached the {_CAP})\W{{1,6}}(?:reason\W{{1,5}})?{_PERIOD}",
        r"\byou have no quota|(?:使用|调用|用量)上限|额度已?(?:用[尽完]|耗尽)",
    ),
    _kind(
        "a short window",
        Outcome.RATE_LIMITED,
        r"(?:limit|quota|exceed|too many).{0,200}(?:\bper[ -](?:min(?:ute)?|sec(?:ond)?)\b|\b[io]?[rt]pm\b)",
        rf"\bper[ -](?:minute|second) (?:\w+ )?{_CAP}|\bquota exceeded for (?:quota )?metric",
        _spent(r"(?:max(?:imum)? )?(?:[io]?[rt]pm|[rq]ps|concurrency)"),
        r"\b(?:ramp|acceleration|burst) limit|\btoo many concurrent|\bhigh concurrency",
        r"\bthrottling\.allocation quota",
        _spent(r"concurren\w+ (?:requests? )?limit"),
    ),
    _kind(
        "a plan's allowance, or a cap on spending",
        Outcome.QUOTA,
        _spent(rf"{_PLAN}(?:'s)? (?:(?!rate)\w+ )?{_CAP}"),
        _spent(rf"{_CAP} (?:of|for|on) (?:your|this|the) (?:\w+ )?(?:plan|subscription)"),
        r"\bfree (?:tier|trial) (?:\w+ ){0,5}(?:exhausted|used up)",
        _spent(r"(?:your|claude|opus|sonnet|model) session limit"),
        r"\b(?:hit|reached) your (?:(?!rate|request)\S{1,30} ){0,3}limit\b",
        r"(?:^|\W )(?:session |opus |sonnet )?limit reached\W.{0,30}\breset|(?:^|\W )session limit reached",
        r"\b(?:is|are|re|r[au]n|^)\W?out of (?:\w+ ){0,3}(?:usage|messages)\b",
        r"\bno (?:usage|quota) (?:left|remaining)|\busage limit error",
        _spent("(?:free|included|extra) usage"),
        rf"\b{_HAS_SPENT} your (?:\S{{1,30}} ){{0,3}}(?:budget|capacity|allowance|premium requests)",
        r"\bbudget (?:has been exceeded|exceeded\W.{0,40}(?:cost|spend)|exceeded error)|\bexceeded ?budget\W",
    ),
    _kind(
        NO_CREDIT,
        Outcome.AUTH,
        rf"\b{_LACKING} (?:\w+ )?credits?\b(?! card)|\b(?:credits?|credit balance) {_EMPTY}",
        r"^(?:error: )?insufficient balance\W*$",
        rf"(?:{_status('402|429')}).{{0,100}}\b{_LACKING} (?:account )?balance",
        r"\b(?:used all|have any) (?:\w+ ){0,3}credits|\bno payment method|\barrear(?:s|age)",
        r"余额不足|额度不足",
        r"\binsufficient (?:\w+ )?quota",
        r"\bbilling (?:error|not active|is not enabled|account .{0,40}(?:disabled|closed))",
        # Google says this of every throttle, and gives itself away by its status or its address.
        r"^(?!.*(?:resource exhausted|google|gemini)).*\bcheck your plan and billing",
    ),
    _kind(
        "an empty balance",
        Outcome.AUTH,
        rf"\b{_LACKING} (?:\w+ )?(?:balance|funds)|\bbalance {_EMPTY}",
        commonplace=True,
    ),
    _kind(
        "a bad key or no login",
        Outcome.AUTH,
        rf"\b(?:invalid|incorrect|missing|no|expired|bad|wrong|revoked) (?:\w+ ){{0,3}}{_KEY}",
        rf"\b{_KEY}\W? (?:\w+ ){{0,3}}(?:invalid|not valid|missing|expired|revoked|not found|not set|required"
        r"|must be set|disabled|leaked|incorrect)",
        rf"\b(?:missing environment variable|set (?:the|your))\W{{1,3}}(?:\w+ ){{1,2}}{_KEY}",
        r"\brun /login|\b(?:set an|invalid) auth method|\bcould not resolve authentication method",
        r"\b(?:organi[sz]ation|workspace) (?:has been|is|has) (?:disabled|deactivated|suspended)",
        r"\boauth authentication is .{0,20}not (?:allowed|supported)",
        r"\b(?:access|authentication) token (?:could not be refreshed|has been invalidated)",
        r"\byour refresh token (?:has|was)\b",
    ),
    _kind(
        "a refused login",
        Outcome.AUTH,
        rf"\b(?:not|please(?: log out and)?|must be|need to(?: be)?) {_LOGIN}\b",
        rf"\b{_LOGIN} (?:again|required|expired)|\b(?:are|were|been) (?:logged|signed) out",
        r"\bauth(?:entication)? (?:error|failed|required|fails)|\bnot authenticated",
        rf"\b(?:failed to|unable to|could not) (?:authenticate|{_LOGIN})\b|\bre-?authenticate",
        r"\bunauthenticated|\bunauthori[sz]ed|\binvalid (?:\w+ )?(?:credentials|(?:bearer|auth) token|grant)",
        r"\b(?:token|credentials|session|login) (?:\w+ ){0,6}(?:expired|revoked|invalidated)",
        r"\bsecurity token .{0,40}invalid|\b(?:could not load|unable to locate|missing) .{0,20}credentials",
        r"\baccount (?:\S+ ){0,3}(?:disabled|deactivated|suspended|not active|on hold|past due)",
        r"\bpayment (?:required|method .{0,20}declined)|\b(?:update your|add a) (?:payment method|billing)",
        r"\b(?:disabled|suspended) (?:in|for|on) (?:this|your) account",
        r"\bdoes not have access to claude|\bno authentication information",
        commonplace=True,
    ),
    _kind(
        "a throttle",
        Outcome.RATE_LIMITED,
        r"\brate[ -]?limit(?:ed\b|s? (?:error|reached|exceeded|hit|has been|was|that)\b)",
        rf"\b{_HAS_SPENT} {_NEAR}rate[ -]?limit|\brate[ -]?limit {_NEAR}{_SPENT}",
        r"\btoo many (?:requests|tokens)|\bthrottl(?:ed|ing)\b|\bslow down|\btoo (?:quickly|frequent)",
        r"\brequests too fast|\b(?:error|type|code)\W{1,5}rate limit(?! \w)",
        r"\bresource (?:has been )?exhausted|\bcheck your plan and billing",
    ),
    _kind(
        "a quota with no name",
        Outcome.QUOTA,
        _spent("(?:quota|key limit)"),
        r"\bquota error",
        commonplace=True,
    ),
    _kind("status 529", Outcome.OVERLOADED, _status("529")),
    _kind("status 429", Outcome.RATE_LIMITED, _status("429")),
    _kind(
        "status 401 or 402, or a 403 that is about the caller",
        Outcome.AUTH,
        _status("40[12]"),
        rf"(?:{_status('403')}).{{0,200}}\b(?:permissions?|not (?:authori[sz]ed|allowed)|access)\b",
        r"\b(?:caller|key|project|account) (?:does not have|has been denied|lacks) (?:permission|access)",
        commonplace=True,
    ),
    _kind(
        "a fault of the server",
        Outcome.TRANSIENT,
        r"\binternal server (?:error|exception)|\bbad gateway|\bgateway time-?out|\bserver (?:had an )?error",
        r"\b(?:service|temporarily|currently) (?:is )?unavailable|\ban internal error has occurred",
        r"\binternal error encountered|\berror occurred while processing your request",
        r"\bupstream (?:connect |request )?(?:error|timeout)|\bno healthy upstream|\btransient\b",
        r"\b(?:unexpected|internal|unknown) error occurred\W{1,3}(?:please )?(?:retry|try again)",
        r"\b(?:wrong|error|problem|issue) on our (?:end|side)|\b(?:down for|undergoing) maintenance",
        _status("50[0234]|52[0-4]|408"),
    ),
    _kind(
        "the network",
        Outcome.TRANSIENT,
        r"\bconnection (?:was )?(?:error|refused|reset|dropped|failed|closed|lost|aborted|timed out)",
        r"\b(?:econn(?:reset|refused|aborted)|etimedout|enotfound|eai again|e(?:net|host)unreach)\b",
        r"\b(?:unable to|cannot|could not|failed to) (?:connect to"
        r"|reach) (?:the )?(?:api|\w+ (?:api|services))",
        r"\bfetch failed|\bnetwork (?:error|is unreachable)|\bno such host",
        r"\b(?:web ?)?socket (?:hang up|(?:connection )?(?:was )?closed)|\bapi error: .{0,40}timed out",
        r"\b(?:request|read|connect|api|idle|headers|body|stream|socket|handshake|i/o) time(?:d )?out",
        r"\bdeadline (?:exceeded|expired)",
        r"\berror sending request|\bfailure in name resolution|\b(?:server|remote) disconnected",
    ),
    _kind(
        "a broken stream",
        Outcome.TRANSIENT,
        r"\bstream (?:was )?(?:disconnected|closed|ended|error|interrupted|stalled)"
        r"|\bmid-(?:response|stream)",
        r"\bresponse (?:\w+ ){0,2}(?:stopped arriving|never arrived|stalled|malformed)|\bno response from",
        r"\bwent to sleep|\bcontent block (?:not found|already closed)|\bstream event unreadable",
        r"\bpremature close|\bincomplete chunked read|\bresponse above may be incomplete",
        r"\bended with an? (?:incomplete|empty) (?:\w+ )?response",
        r"\b(?:model|api|llm) returned an empty|\bempty response (?:received )?from|\bapi error: terminated",
    ),
    _kind(NO_REASON, Outcome.TRANSIENT, r"^provider returned (?:an )?error\W*$"),
)

STATED_WAIT = _kind(
    "a wait, in words that are otherwise unknown",
    Outcome.RATE_LIMITED,
    rf"\b(?:{_CAP}|usage|access|credits)\W{{1,3}}{_NEAR}(?:reset|renew|refresh|resume|refill)",
    r"\b(?:try again|retry|come back) (?:in|after|at|on|tomorrow)\b",
    commonplace=True,
)
"""The last resort, for a provider's error that says when it ends."""

_URL = re.compile(r"\b(?:https?|wss?|file)://([^\s/\"'\\)]*)[^\s\"'\\)]*")
_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.(?:py|[jt]sx?|go|rs|rb|java|md|txt|log|json|ya?ml|toml)\b")
_PATH = re.compile(r"(?<![\w./-])[~.]{0,2}(?:/[\w.@-]{1,100}){2,30}")
_HEADER = re.compile(r"\b(?:x|anthropic)-ratelimit[\w-]*", re.IGNORECASE)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")


def normalise(text: str) -> str:
    """Lower-case words on one line, without the paths and header names in which any word can occur."""
    text = _URL.sub(r"\1", text.replace("\\n", " ").replace("OAuth", "oauth"))
    for noise in (_FILE, _PATH, _HEADER):
        text = noise.sub(" ", text)
    return " ".join(_HUMP.sub(" ", text).lower().replace("’", "'").replace("_", " ").split())
