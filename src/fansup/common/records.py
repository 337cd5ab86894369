"""Copying a frozen record with some fields changed, in a way that mypy checks."""

from typing import TYPE_CHECKING

# mypy checks the keywords of the standard library's function against a Struct's fields, but not msgspec's.
if TYPE_CHECKING:
    from dataclasses import replace
else:
    from msgspec.structs import replace  # noqa: TID251

__all__ = ["replace"]
