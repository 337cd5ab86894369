"""Walking a JSON Schema."""

from collections.abc import Iterator
from typing import Any

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_IN_PLACE = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
BASIC_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "title", "description"}
)
"""These keywords mean the same in every draft, and to every provider."""
BOUNDS = frozenset({"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength"})
KEYWORDS = BASIC_KEYWORDS.union(
    BOUNDS,
    _BY_NAME,
    _IN_PLACE,
    ("const", "pattern", "format", "multipleOf", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems"),
    ("minContains", "maxContains", "minProperties", "maxProperties", "dependentRequired", "dependencies"),
    ("$ref", "$dynamicRef", "$recursiveRef"),
)


def subschemas(schema: object) -> Iterator[dict[str, Any]]:
    """The schema, and every schema inside it."""
    waiting = [schema]
    while waiting:
        if isinstance(one := waiting.pop(), list):
            waiting += one
        elif isinstance(one, dict):
            yield one
            waiting += (one[key] for key in _IN_PLACE if key in one)
            waiting += (list(one[key].values()) for key in _BY_NAME if isinstance(one.get(key), dict))
