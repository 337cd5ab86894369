"""What the user can do about a unit that is blocked or has changed."""

from fansup.core.model import Unit
from fansup.core.states import Reason
from fansup.tui.keymap import Keymap
from fansup.tui.render.format import WARNED
from fansup.tui.render.spans import Line, Span, wrap

_REMEDIES = {
    Reason.QUESTION: "{send} sends your answer. {approve} accepts the work as it stands.",
    Reason.DENIED: (
        "Allow the tool in the phase's `args`{reload}, and then {send} tells it to go on. "
        "{approve} accepts the work as it stands."
    ),
    Reason.OUTSIDE: "Look at those files in your checkout. {approve} accepts the work, {cancel} rejects it.",
    Reason.LOOP: "{approve} lets it go on, {send} sends it advice, {cancel} rejects it.",
    Reason.SPEND: "{approve} lets it spend as much again, {cancel} rejects it.",
}
_CHANGED = "something that it used has changed since. A redo, or --rerun-changed, renews it"


def warnings(unit: Unit, width: int) -> list[Line]:
    texts = filter(None, [unit.warning, _CHANGED * unit.is_changed])
    return [
        line for text in texts for line in wrap(text, width, "warning", Span(f"{WARNED} ", "warning bold"))
    ]


def remedy_for(unit: Unit, keys: Keymap, is_live: bool) -> str:
    comment = ", {send} sends it a comment" if unit.conversation.id else ""
    usual = f"{{approve}} approves it, {{cancel}} rejects it{comment}."
    return _REMEDIES.get(unit.reason or Reason.APPROVAL, usual).format(
        reload=f", reload with `{keys.first('reload')}`" if is_live else "",
        **{id: f"`{keys.first(id)}`" for id in ("approve", "cancel", "send")},
    )
