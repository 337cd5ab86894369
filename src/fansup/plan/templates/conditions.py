"""The expressions of `where` and `when`, and what counts as true in them.

A table, YAML and `--var` give text, and Jinja takes any text as true. So each place where an expression asks
whether a value is true is a *question*, and there a field that holds only yes and no is read as booleans.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import jinja2
from jinja2 import nodes

from fansup.common.text import one_line
from fansup.plan.templates.jinja import RAW, as_text, environment
from fansup.plan.templates.template import Context, Template, TemplateError

_TRUTH, _ODD = "_truth", "_first_odd"
"""These name the filters and the test that a rewritten expression calls. The first is also its `Truth`."""
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Condition(Template):
    """A template that gives "1" where an expression holds, and nothing otherwise.

    With no `Truth` in its context, all text that is not empty is true, as in Jinja.
    """

    def __init__(self, expression: str, test: str = "") -> None:
        if "{{" in expression:
            raise TemplateError('write the expression without braces, as in "item.size > 10".')
        self._fields: list[nodes.Expr] = []
        """For each question, an expression for the values that it asks about."""
        try:
            tested = f"({expression}) is {test}" if test else expression
            super().__init__(f"{{% if {tested} %}}1{{% endif %}}")
        except TemplateError as error:
            cause = str(error).removesuffix(RAW).partition(": ")[2]
            raise TemplateError(f"{cause}Mend the expression.") from None

    def _prepared(self, tree: nodes.Template) -> nodes.Template:
        for node in list(tree.find_all((nodes.If, nodes.CondExpr, nodes.Not, nodes.Filter))):
            if isinstance(node, nodes.If | nodes.CondExpr):
                node.test = self._asking(cast(nodes.Expr, node.test))
            elif isinstance(node, nodes.Not):
                node.node = self._asking(node.node)
            elif isinstance(node, nodes.Filter):
                self._ask_of_each(node)
        tree.set_environment(environment())
        return tree

    def _asking(self, node: nodes.Expr) -> nodes.Expr:
        """Rewrite an expression whose truth is asked for."""
        match node:
            case nodes.And() | nodes.Or():
                node.left, node.right = self._asking(node.left), self._asking(node.right)
            case nodes.Test(name="filled" | "true" | "false"):
                node.node = self._asking(node.node)
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const(value=bool()))]):
                node.expr = self._asking(node.expr)
            case nodes.Not() | nodes.Compare() | nodes.Test() | nodes.Const():
                pass
            case _:
                return _filter(node, _TRUTH, *self._question(nodes.List([node])))
        return node

    def _ask_of_each(self, node: nodes.Filter) -> None:
        """Without a test, these filters ask for the truth of each element."""
        match node:
            case nodes.Filter(name="select" | "reject", node=nodes.Expr() as values, args=[]):
                pass
            case nodes.Filter(name="selectattr" | "rejectattr", node=nodes.Expr() as records, args=[name]):
                values = _filter(records, "map")
                values.kwargs = [cast(nodes.Pair, nodes.Keyword("attribute", name))]
            case _:
                return
        node.args = [*node.args, nodes.Const(_TRUTH), *self._question(values)]

    def _question(self, values: nodes.Expr) -> list[nodes.Expr]:
        self._fields.append(copy.deepcopy(values, {id(environment()): environment()}))
        return [nodes.Name(_TRUTH, "load"), nodes.Const(len(self._fields) - 1)]

    @cached_property
    def _odd_values(self) -> list[jinja2.Template]:
        trees = (nodes.Template([nodes.Output([_filter(values, _ODD)])]) for values in self._fields)
        return [environment().from_string(tree) for tree in trees]

    def odd_value(self, question: int, context: Context) -> str:
        """A value that the question meets in this context, and that is neither empty, yes nor no."""
        try:
            return self._render(self._odd_values[question], context)
        except TemplateError:
            return ""


@dataclass
class Truth:
    """Decides a condition for each of some items, whose values together show which fields are booleans."""

    condition: Condition
    peers: Callable[[], Iterable[Context]]
    warn: Callable[[str], None]
    has_converted: bool = False
    """Whether the last decision read a value in another way than Jinja does."""
    _is_boolean: dict[int, bool] = field(default_factory=dict)
    _assumed: dict[int, str] = field(default_factory=dict)

    def decide(self, render: Callable[[Context], str | None], context: Context) -> bool:
        """A field's other values are looked at between two renderings, since each has a limit on its time."""
        while True:
            self.has_converted = False
            try:
                holds = render({**context, _TRUTH: self}) != ""
            except Exception:
                if self._were_assumptions_right():
                    raise
            else:
                if self._were_assumptions_right():
                    return holds

    def read(self, question: int, value: object) -> object:
        if isinstance(value, Iterator):  # A filter such as `selectattr` gives one, which is always true.
            value = list(value)
            self.has_converted |= not value
        elif isinstance(value, str) and (meaning := _WORDS.get(value.strip().lower())) is not None:
            if question not in self._is_boolean:
                self._assumed[question] = value
            if self._is_boolean.get(question, True):
                self.has_converted = True
                return meaning
        return value

    def _were_assumptions_right(self) -> bool:
        assumed, self._assumed = self._assumed, {}
        for question in assumed:
            odd = next(filter(None, (self.condition.odd_value(question, one) for one in self.peers())), None)
            self._is_boolean[question] = odd is None
            if odd:
                self.warn(
                    f'a field has "{one_line(odd, 40)}" beside "{assumed[question]}", so all of its text '
                    'counts as true, even "no". To test for a word, compare with it.'
                )
        return all(self._is_boolean[question] for question in assumed)


def _filter(node: nodes.Expr, name: str, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(args), [], None, None)


def _read(value: object, truth: object, question: int) -> object:
    return truth.read(question, value) if isinstance(truth, Truth) else value


def _first_odd(values: Iterable[object]) -> str:
    texts = (as_text(value).strip() for value in values if not isinstance(value, jinja2.Undefined) and value)
    return next((text for text in texts if text and text.lower() not in _WORDS), "")


environment().filters |= {_TRUTH: _read, _ODD: _first_odd}
environment().tests[_TRUTH] = _read
