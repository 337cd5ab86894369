"""Which facts make two runs share an account: the agent, its configuration folder, its host and its keys."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from fansup.agents.base import Adapter
from fansup.core.accounts.account import Identity


def identity_of(
    adapter: Adapter, pool: str, env: Mapping[str, str], args: Sequence[str], cwd: str
) -> Identity:
    folder = adapter.config_folder(env, cwd)
    variables, helper = adapter.login_settings(folder, args, cwd)
    env = {**env, **variables}
    url = adapter.base_url(args) or env.get(adapter.base_url_variable or "", "")
    try:
        host = urlsplit(url).netloc.rpartition("@")[2].lower() or url or adapter.default_host
    except ValueError:
        host = url
    keys = [env[name] for name in sorted(env) if re.fullmatch(adapter.login_variables, name)]
    # A helper with a relative path is another program in each project.
    where = cwd if re.search(r"(?:^|\s)[\w.-]+/|PROJECT_DIR", helper) else ""
    return Identity(pool, adapter.name, folder, host, tuple(filter(None, [*keys, helper, where])))
