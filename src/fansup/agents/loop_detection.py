"""Noticing an agent that is stuck in a loop."""

LOOP = 25
"""That many identical tool calls in a row are a loop."""
QUICK = 5.0
"""A call that takes longer is waiting for something, as when an agent polls a build."""


class Repeats:
    """Counts the latest tool calls that had the same input, and quickly gave the same result."""

    def __init__(self) -> None:
        self.count = 0
        self.tool = ""
        self.stopped_itself = False
        """Gemini and Qwen have guards of their own, which end the turn after fewer calls."""
        self._call: object = None
        self._called_at = 0.0
        self._last: object = None

    def called(self, tool: str, inputs: object, now: float) -> None:
        self.tool, self._call, self._called_at = tool, (tool, inputs), now

    def returned(self, output: object, now: float) -> None:
        is_repeat = self._call is not None and self._last == (self._call, output)
        self.count = (self.count + 1 if is_repeat else 1) if now - self._called_at <= QUICK else 0
        self._last, self._call = (self._call, output), None
