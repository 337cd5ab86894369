"""Noticing an agent that is stuck in a loop."""

LOOP = 25
"""That many identical tool calls in a row are a loop."""
QUICK = 5.0
"""A call that takes longer is waiting for something, as when an agent polls a build."""


class Repeats:
    """Counts the latest tool calls that had the same input, and quickly gave the same result.

    Calls and results are counted apart, because several calls may be under way at once.
    """

    def __init__(self) -> None:
        self.tool = ""
        self.stopped_itself = False
        """Gemini and Qwen have guards of their own, which end the turn after fewer calls."""
        self._call: object = None
        self._output: object = None
        self._calls = self._outputs = 0
        self._called_at = 0.0

    @property
    def count(self) -> int:
        return min(self._calls, self._outputs)

    def forget(self) -> None:
        self._calls = self._outputs = 0

    def called(self, tool: str, inputs: object, now: float) -> None:
        if self._call != (tool, inputs):
            self.forget()
        self.tool, self._call, self._called_at = tool, (tool, inputs), now
        self._calls += 1

    def returned(self, output: object, now: float) -> None:
        self._outputs, self._output = self._outputs + 1 if output == self._output else 1, output
        if now - self._called_at > QUICK:
            self.forget()
