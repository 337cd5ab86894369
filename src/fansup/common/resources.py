"""Finding the bundled folders, which are inside the package in a wheel and at the top of a checkout."""

from pathlib import Path


def bundled(name: str) -> Path:
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name
