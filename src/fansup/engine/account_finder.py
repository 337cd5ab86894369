"""Telling which account a pool of this run is, so that the scheduler can share it with other runs."""

import os
from dataclasses import dataclass

from fansup.agents.account_identity import identity_of
from fansup.common.errors import UserError
from fansup.core.accounts.account import Identity
from fansup.core.accounts.link import StoredAccount
from fansup.core.model import Unit
from fansup.engine.run.config import RunConfig
from fansup.engine.run.debug import log
from fansup.journal.accounts import AccountStore


@dataclass
class AccountFinder:
    config: RunConfig
    store: AccountStore

    def __call__(self, unit: Unit, choice: int, pool: str) -> StoredAccount | None:
        plan = self.config.plan
        if (phase := plan.phases.get(unit.phase)) is None:
            return None
        if not phase.spec.agent:
            return (
                self.store.account(Identity(pool, "command"), is_certain=False) if phase.spec.pool else None
            )
        try:
            job = phase.job(unit, phase.preflight_context(unit), choice)
        except UserError as error:
            log.debug("%s is not shared, because its account is unknown: %s", pool, error)
            return None
        cwd = job.cwd if os.path.isdir(job.cwd) and not phase.spec.worktree else plan.root
        identity = identity_of(self.config.adapter(job), pool, {**os.environ, **job.env}, job.args, str(cwd))
        # A wrapper or a launcher may choose another account than the environment shows.
        return self.store.account(identity, is_certain=list(job.program) == [job.agent])
