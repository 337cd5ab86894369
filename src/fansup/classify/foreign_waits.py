"""Rewriting a wait that is stated in another language, so that `reset_time` can read it."""

import re

_UNITS = {
    "s": r"秒[钟鐘]?|초|se[gck][ou]nd\w*|секунд\w*",
    "m": r"分[钟鐘]?|분|minut\w*|минут\w*",
    "h": r"[个個]?小[时時]|時間|시간|horas?|heures?|stunden?|or[ae]|час\w*",
    "d": r"天|日|일|d[ií]as?|jours?|tag(?:en?)?|giorn[oi]|д(?:ень|ня|ней)",
}
_UNIT = "|".join(f"(?P<{name}>{words})" for name, words in _UNITS.items())
_AMOUNT = re.compile(rf"(\d{{1,9}}(?:\.\d{{1,6}})?) ?(?:{_UNIT})", re.IGNORECASE)
_LENGTH = rf"(?<![\d.])(?:\d{{1,9}}(?:\.\d{{1,6}})? ?(?:{'|'.join(_UNITS.values())}) ?){{1,4}}"
# A length of time is a wait only beside a word for "after" or for trying again. Otherwise it names a window.
_WAIT = re.compile(
    rf"{_LENGTH}[之以]?[后後후]|等待 ?{_LENGTH}"
    r"|(?:int[eé]nt|tente|essay|versuch|riprov|повтор|попроб)[^.\d]{1,40}"
    rf"\b(?:en|em|dans|in|tra|через) {_LENGTH}",
    re.IGNORECASE,
)
_DATE = re.compile(r"(\d{4}) ?年 ?(\d\d?) ?月 ?(\d\d?) ?日 ?")


def in_english(text: str) -> str:
    return _WAIT.sub(_retry, _DATE.sub(r"\1-\2-\3 ", text))


def _retry(wait: re.Match[str]) -> str:
    return f" retry in {' '.join(f'{one[1]}{one.lastgroup}' for one in _AMOUNT.finditer(wait[0]))}. "
