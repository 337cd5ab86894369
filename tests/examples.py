"""The examples as projects, and a model that plays its part in the review."""

import json
import shutil
from pathlib import Path

from fansup.simulator.replies import Answer

EXAMPLES = Path(__file__).parents[1] / "examples"
EMPTY = {"line": 2, "bug": "An empty list divides by zero."}
FINDINGS = {
    "shop/cart.py": [EMPTY, {"line": 6, "bug": "The index is past the end."}],
    "shop/ratings.py": [EMPTY],
    "shop/tax.py": [{"line": 2, "bug": "A rate of 0 divides by zero."}],
}
CONFIRMED = [
    "- shop/cart.py:2: An empty list divides by zero. I read it.",
    "- shop/cart.py:6: The index is past the end. I read it.",
    "- shop/ratings.py:2: An empty list divides by zero. I read it.",
]


def copy(name, project):
    leftovers = shutil.ignore_patterns(".fansup", "out", "repos", "__pycache__")
    shutil.copytree(EXAMPLES / name, project.path, dirs_exist_ok=True, ignore=leftovers)


def reviewer(request):
    """It wraps its JSON as models do, refutes the finding in tax.py, and repeats what it is to summarise."""
    prompt = request.user_text
    for name, findings in FINDINGS.items():
        if f"Review {name} for bugs" in prompt:
            return Answer(f"I found these:\n\n```json\n{json.dumps(findings, indent=2)}\n```\n")
    if "Try to refute" in prompt:
        return Answer(f"Verdict: {json.dumps({'real': 'of shop/tax.py' not in prompt, 'why': 'I read it.'})}")
    return Answer("\n".join(line for line in prompt.splitlines() if line.startswith("- shop/")))
