"""A template: the names that it uses, and its text for one unit."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes

from fansup.common.cpu_limit import TooSlow, cpu_limit
from fansup.common.field_names import field_name
from fansup.common.text import suggest
from fansup.plan.schema import LARGEST_TEXT
from fansup.plan.templates.jinja import RAW, RECORD_METHODS, NoField, TooLarge, as_text, environment, no_field

Context = Mapping[str, Any]

UNKNOWN = jinja2.ChainableUndefined()
"""This replaces a result that is not in yet, so that the rest of a template can be checked."""
EARLIER = frozenset({"phases", "all"})
"""The names under which templates read the units of earlier phases."""
AWAITED = "awaited names"
"""A preflight rendering's context lists under this key the variables that hold an `UNKNOWN`."""

_ONLY_ITEM = re.compile(r"\{\{\s*item\s*\}\}")
_MARK = str.maketrans("/@", "\0\0")
_CPU_SECONDS, _CPU_SECONDS_FOR_RESULTS, _SECONDS_A_CHARACTER = 1.0, 30.0, 5e-5
_TOO_SLOW = "the template takes too long, which a loop inside a loop can cause. Simplify it."


class TemplateError(Exception):
    """The message says what is wrong and how to mend it. The caller adds where."""

    def __init__(self, message: str, record: object = None) -> None:
        super().__init__(message)
        self.record = record
        """The value that lacks a field which the template names, if that is the cause."""


class Template:
    def __init__(self, source: str, *, literal: bool = False) -> None:
        self.source = source
        self.names: set[str] = set()
        self.phases: set[str] = set()
        """The phases that the template names, as in `phases.review`."""
        self.fields: set[str] = set()
        """The fields that the template names, as in `item.path`."""
        self.spelt_fields: set[str] = set()
        """The same fields, as the template spells them."""
        self.of_the_matrix: set[str] = set()
        """The names that it reads, as in `matrix.model`, or `*` if it may read any."""
        self._vars: set[str] = set()
        self._pieces: list[str] | None = None
        pieces = [source] if literal else _ONLY_ITEM.split(source)
        if literal or not ("${{" in source or any("{{" in piece or "{%" in piece for piece in pieces)):
            # Most templates only put the item in, and joining is twenty times as fast as Jinja.
            self._pieces = pieces
            self.names = {"item"} if len(pieces) > 1 else set()
            return
        try:
            with cpu_limit(_CPU_SECONDS + len(source) * _SECONDS_A_CHARACTER):
                tree = environment().parse(source)
                self.names = meta.find_undeclared_variables(tree)
                self._template = environment().from_string(self._prepared(tree))
        except jinja2.TemplateSyntaxError as error:
            cause = (error.message or "").rstrip(".")
            raise TemplateError(f"line {error.lineno} of the template: {cause}. {RAW}") from None
        except (TooSlow, MemoryError):
            raise TemplateError(_TOO_SLOW) from None
        except (RecursionError, SyntaxError):
            raise TemplateError(f"the template is nested too deeply. {RAW}") from None
        self.phases = {
            phase for name in self.names & EARLIER for phase in _looked_up(tree, name)
        } - RECORD_METHODS
        self._vars, self.of_the_matrix = _looked_up(tree, "vars"), _of_the_matrix(tree)
        self.spelt_fields = _looked_up(tree, "item")
        self.fields = set(map(field_name, self.spelt_fields))

    def _prepared(self, tree: nodes.Template) -> nodes.Template:
        """A subclass may rewrite the template before it is compiled."""
        return tree

    def awaits(self, context: Context) -> bool:
        """Whether this is a preflight rendering, and the template uses a value that only the run has."""
        return not self.names.isdisjoint(context.get(AWAITED, ()))

    def render(self, context: Context) -> str:
        if self._pieces is not None:
            item = context.get("item", "")
            return ("" if item is UNKNOWN else as_text(item)).join(self._pieces)
        return self._render(self._template, context)

    def written_signs(self, context: Context, text: str) -> set[int]:
        """Return the offsets in the rendered `text` of each / and @ that is literal text of the template."""
        if self._pieces is not None:
            marked = as_text(context.get("item", "")).join(piece.translate(_MARK) for piece in self._pieces)
        else:
            marked = self._render(self._marked, context)
        return {
            found.start() for found in re.finditer("\0", marked) if text.startswith(("/", "@"), found.start())
        }

    @cached_property
    def _marked(self) -> jinja2.Template:
        """This template with a NUL in place of each / and @ in its own text."""
        tree = environment().parse(self.source)
        for data in tree.find_all(nodes.TemplateData):
            data.data = data.data.translate(_MARK)
        return environment().from_string(tree)

    def _render(self, template: jinja2.Template, context: Context) -> str:
        pieces, size = [], 0
        try:
            # Reading results takes time in proportion to them, so a template that may do so gets more.
            with cpu_limit(_CPU_SECONDS_FOR_RESULTS if self._reads_results(context) else _CPU_SECONDS):
                for piece in template.generate(context):
                    pieces.append(piece)
                    if (size := size + len(piece)) > LARGEST_TEXT:
                        raise TooLarge
            return "".join(pieces)
        except (TooLarge, MemoryError):
            raise TemplateError("it is over the limit of 10 MB. Name files instead.") from None
        except TooSlow:
            raise TemplateError(_TOO_SLOW) from None
        except Exception as error:
            if self.awaits(context) and not isinstance(error, NoField):
                return ""
            record = error.record if isinstance(error, NoField) else None
            raise TemplateError(self._explain(error, context), record) from None

    def _reads_results(self, context: Context) -> bool:
        return AWAITED not in context and not self.names.isdisjoint((*EARLIER, "source", "after"))

    def _explain(self, error: Exception, context: Context) -> str:
        cause, values = str(error), context.get("vars", {})
        for name in self._vars:
            if cause == no_field(values, name):
                remedy = suggest(name, values, f"Set it under [vars], or with --var {name}=VALUE.")
                return f"vars.{name} is not set. {remedy}"
        if isinstance(error, TypeError) and "str" in cause and re.search("int|float", cause):
            return (
                f"{cause}. Values from a table are text, and so is 2.50 from a file; "
                "make a number of one with `| int` or `| float`."
            )
        return cause if cause.endswith((".", "?")) else f"{cause}."


def _looked_up(tree: nodes.Template, name: str) -> set[str]:
    return set(_lookups(tree, name))


def _lookups(tree: nodes.Template, name: str) -> Iterator[str]:
    """Find the attributes and keys that a template looks up on one variable."""
    for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
        match node:
            case nodes.Getattr(node=nodes.Name(name=owner), attr=key) if owner == name:
                yield key
            case nodes.Getitem(node=nodes.Name(name=owner), arg=nodes.Const(value=key)) if owner == name:
                yield str(key)


def _of_the_matrix(tree: nodes.Template) -> set[str]:
    uses = sum(node.name == "matrix" for node in tree.find_all(nodes.Name))
    named = [*_lookups(tree, "matrix")]
    return {"*"} if uses > len(named) or RECORD_METHODS.intersection(named) else set(named)


@lru_cache(maxsize=64)
def compiled(source: str, literal: bool = False) -> Template:
    return Template(source, literal=literal)
