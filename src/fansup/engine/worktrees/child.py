"""The child process of a git step. Its last argument is a call in JSON, and it prints the result in JSON."""

import json
import sys
from collections.abc import Callable

from fansup.common.errors import UserError
from fansup.engine.worktrees.commit import commit
from fansup.engine.worktrees.create import create
from fansup.engine.worktrees.notes import note_changes, note_setup

_CALLS: dict[str, Callable[..., object]] = {
    "worktree": create,
    "setup-status": note_setup,
    "status": note_changes,
    "commit": commit,
}


def main() -> None:
    name, arguments = json.loads(sys.argv[-1])
    try:
        print(json.dumps(_CALLS[name](**arguments)))
    except (UserError, OSError) as error:
        sys.exit(str(error))
