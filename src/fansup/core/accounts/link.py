"""One run's copy of an account, and how its changes reach the other runs.

A change is applied to the copy at once, and kept until it is saved. Saving is a compare-and-swap: if another
run has saved meanwhile, its version is loaded and the changes are applied again. So no lock is ever held.
"""

from collections.abc import Callable
from typing import Protocol

from fansup.core.accounts.account import Account

Edit = Callable[[Account], object]
_TRIES = 4


class StoredAccount(Protocol):
    """Neither method raises or waits long. While the store is unusable, it acts as if no one else wrote."""

    @property
    def is_certain(self) -> bool:
        """If not, as behind a wrapper, runs that share this may be on different accounts."""

    def load(self) -> Account | None:
        """The account, or None if it is as it was at the last `load` or `save`."""

    def save(self, account: Account) -> bool:
        """Returns False, and saves nothing, if someone else has saved since the last `load`."""


class AccountLink:
    def __init__(self, stored: StoredAccount | None = None) -> None:
        """Without `stored`, the account is this run's alone."""
        self.account, self.stored = Account(), stored
        self.unsaved: list[Edit] = []
        self.is_urgent = False

    def edit(self, edit: Edit, urgent: bool = False) -> None:
        """An edit may be applied again to a newer account, so it must not read anything that changes."""
        edit(self.account)
        if self.stored:
            self.unsaved.append(edit)
            self.is_urgent |= urgent

    def pull(self) -> None:
        if self.stored and (account := self.stored.load()):
            self.account = account
            for edit in self.unsaved:
                edit(account)

    def push(self) -> None:
        """Save the edits. If other runs keep saving first, they are left for the next call."""
        for _ in range(_TRIES):
            if not self.unsaved or self.claim(lambda _: None):
                return

    def claim(self, edit: Edit) -> bool:
        """Apply and save an edit, but only if the copy is up to date. If it was not, it is afterwards."""
        edit(self.account)
        if self.stored and not self.stored.save(self.account):
            self.pull()
            return False
        self.unsaved.clear()
        self.is_urgent = False
        return True
