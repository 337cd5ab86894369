"""Units for tests, which name a field without the record that it is in."""

from msgspec.structs import replace

from fansup.core.choices import Choice
from fansup.core.model import Unit

_RECORDS = ["work", "times", "failure", "spent", "conversation", "routing", "checkout", "ran_with"]


def edited(unit, pool=None, family="", **fields):
    if pool:
        fields["choices"] = (Choice(pool, None, pool, family),)
    if "error" in fields:
        fields["message"] = fields.pop("error")
    if "warning" in fields:
        fields["warnings"] = {"agent": fields.pop("warning")}
    if "conversation" in fields:
        unit = replace(unit, conversation=replace(unit.conversation, id=fields.pop("conversation")))
    for name in _RECORDS:
        record = getattr(unit, name)
        if own := {key: fields.pop(key) for key in record.__struct_fields__ if key in fields}:
            unit = replace(unit, **{name: replace(record, **own)})
    return replace(unit, **fields)


def unit_with(*arguments, **fields):
    return edited(Unit(*arguments), **fields)
