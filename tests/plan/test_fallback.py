"""A phase's choices, and the agents that a plan defines."""

import pytest

from tests.plan.desk import phase

CLAUDE = 'agent = "claude"\nprogram = ["true"]\nprompt = "Go."\n'
CODEX = '{ agent = "codex", program = ["echo"] }'
MINE = '[agents.mine]\ncommand = ["cat"]\n'


def jobs(desk, text):
    plan = desk.load(text)
    one = list(plan.phases.values())[-1]
    unit = plan.units[one.name][0]
    return unit, [one.job(unit, one.preflight_context(unit), n) for n in range(len(one.choices))]


def test_unset_keys_come_from_the_phase_but_another_agent_inherits_only_its_variables(desk):
    keys = CLAUDE + 'model = "opus"\nargs = ["-x"]\npool = "team"\nenv = { A = "1", B = "1" }\n'
    unit, made = jobs(
        desk, phase(keys + f'fallback = [{{ model = "sonnet", env = {{ B = "2" }} }}, {CODEX}]')
    )

    assert [(job.program, job.model, job.args, job.env["B"]) for job in made] == [
        (["true"], "opus", ["-x"], "1"),
        (["true"], "sonnet", ["-x"], "2"),
        (["echo"], None, [], "1"),
    ]
    assert [(choice.pool, choice.family) for choice in unit.choices] == [
        ("team", "opus"),
        ("team", "sonnet"),
        ("codex", ""),
    ]
    assert {job.definition for job in made} == {jobs(desk, phase(keys))[1][0].definition}


@pytest.mark.parametrize(
    ("keys", "count"),
    [(CLAUDE, 2), ('shell = "true"', 1), ('agent = "codex"\nprogram = ["true"]\nprompt = "Go."', 1)],
)
def test_only_a_phase_with_the_runs_agent_inherits_its_fallback(desk, keys, count):
    assert len(jobs(desk, f'[run]\nagent = "claude"\nfallback = [{CODEX}]\n' + phase(keys))[1]) == count


@pytest.mark.parametrize(
    ("first", "given", "levels"),
    [
        ("claude", "", [None, "read"]),
        ("opencode", "", [None, "all"]),
        ("claude", 'permissions = "edit"\n', ["edit"] * 2),
    ],
)
def test_another_agent_gets_the_permissions_of_the_first(desk, first, given, levels):
    text = phase(CLAUDE.replace("claude", first) + f"{given}fallback = [{CODEX}]")
    assert [job.permissions for job in jobs(desk, text)[1]] == levels


def test_an_agent_that_is_like_a_built_in_one_has_its_own_pool_and_its_keys_under_the_phases(desk):
    kilo = '[agents.kilo]\nlike = "opencode"\nprogram = ["true"]\nargs = ["-a"]\n'
    kilo += 'env = { A = "kilo", B = "kilo" }'
    unit, (job,) = jobs(
        desk, phase('agent = "kilo"\nprompt = "Go."\nargs = ["-b"]\nenv = { B = "phase" }') + kilo
    )

    assert (unit.target.pool, job.program, job.args, job.env) == (
        "kilo",
        ["true"],
        ["-a", "-b"],
        {"A": "kilo", "B": "phase"},
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            phase(CLAUDE + 'fallback = [{ agent = "codex", program = ["nope"] }]'),
            'fallback[1].program of phase "work": "nope" is not on PATH',
        ),
        (
            phase(CLAUDE + 'fallback = [{ agent = "mine" }]') + MINE,
            'cannot hold mine to permissions = "read", which is what claude has',
        ),
        (phase('agent = "mine"\nprompt = "Go."\npermissions = "edit"') + MINE, "cannot hold mine"),
        (phase(CLAUDE + 'fallback = [{ agent = "aider" }]'), "examples/agents has definitions for aider"),
        (phase(CLAUDE + 'fallback = [{ on = ["limits"] }]'), 'write a list of "limit", "outage", "failure"'),
        (phase(CLAUDE + 'fallback = ["codex"]'), "write a list of tables"),
        (phase(CLAUDE + "fallback = [{ modle = 'x' }]"), 'Did you mean "model"?'),
        (phase(f'shell = "true"\nfallback = [{CODEX}]'), "only an agent takes this"),
        (
            phase('agent = "{{ item }}"\nprompt = "{{ item }}"\nfor_each = ["clade"]'),
            'Did you mean "claude"?',
        ),
        (
            phase('agent = "x"\nprompt = "Go."') + '[agents.x]\ncommand = ["nope"]',
            'agents.x.command: "nope" is not on PATH',
        ),
        (
            phase('agent = "x"\nprompt = "Go."') + '[agents.x]\ncommand = ["cat", "{{ promt }}"]',
            'Did you mean "prompt"?',
        ),
        (phase(CLAUDE) + "[agents.x]", "exactly one of `command` and `like`"),
        (phase(CLAUDE) + '[agents.x]\nlike = "cluade"', 'Did you mean "claude"?'),
        (phase(CLAUDE) + MINE + 'conversation = "id"', "put a group"),
        (phase(CLAUDE) + MINE + 'resume = ["{{ conversation }}"]', "Add `conversation`"),
        (phase(CLAUDE) + MINE + 'rule = [{ match = "(", outcome = "quota" }]', "agents.mine.rule[1].match"),
    ],
)
def test_a_mistake_in_a_choice_or_a_definition_is_named(desk, text, said):
    assert said in desk.error(text)


def test_a_choice_that_can_never_be_taken_brings_a_warning(desk):
    (warning,) = desk.load(phase(CLAUDE + 'fallback = [{ env = { CLAUDE_CONFIG_DIR = "other" } }]')).warnings
    assert "give it a `pool`" in warning


def test_the_agent_of_a_later_phase_can_come_from_a_result(desk):
    later = phase('for_each.phase = "work"\nagent = "{{ item.agent }}"\nprompt = "Go."', "later")
    assert list(desk.load(phase(CLAUDE) + later).phases) == ["work", "later"]


def with_programs(desk, keys):
    for name in "claude", "codex", "box":
        desk.write(f"bin/{name}")
        (desk.path / "bin" / name).chmod(0o755)
    return phase(f'prompt = "Go."\nenv.PATH = "{desk.path}/bin:/usr/bin:/bin"\n{keys}')


BOXED = 'agent = "claude"\nprogram = ["box", "claude"]\n'
ALL, TO_CODEX = 'permissions = "all"\n', 'fallback = [{ agent = "codex" }]\n'


@pytest.mark.parametrize(
    "keys",
    [
        BOXED + ALL + TO_CODEX,
        'agent = "claude"\nprogram = ["env", "A=1", "box"]\n' + ALL + TO_CODEX,
        'agent = "opencode"\nprogram = ["box", "opencode"]\n' + TO_CODEX,
        'agent = "boxed"\n' + ALL + TO_CODEX + '[agents.boxed]\nlike = "claude"\nprogram = ["box"]',
    ],
)
def test_a_fallback_may_not_leave_a_sandbox_with_every_permission(desk, keys):
    said = desk.error(with_programs(desk, keys))
    assert "fallback[1].agent" in said
    assert 'program = ["codex"]' in said


@pytest.mark.parametrize(
    ("keys", "program"),
    [
        (BOXED + ALL + 'fallback = [{ agent = "codex", program = ["box", "codex"] }]', ["box", "codex"]),
        (BOXED + ALL + 'fallback = [{ model = "haiku" }]', ["box", "claude"]),
        (BOXED + 'permissions = "edit"\n' + TO_CODEX, ["codex"]),
        ('agent = "claude"\nlauncher = ["box"]\n' + ALL + TO_CODEX, ["box", "codex"]),
        ('agent = "claude"\nprogram = ["bin/claude"]\n' + ALL + TO_CODEX, ["codex"]),
        ('agent = "claude"\nprogram = ["env", "A=1", "claude"]\n' + ALL + TO_CODEX, ["codex"]),
    ],
)
def test_a_fallback_that_leaves_no_sandbox_or_keeps_its_own_is_accepted(desk, keys, program):
    assert jobs(desk, with_programs(desk, keys))[1][1].program == program


@pytest.mark.parametrize(
    ("own", "key"),
    [
        ('ANTHROPIC_BASE_URL = "https://other.invalid", ANTHROPIC_AUTH_TOKEN = "its"', ""),
        ('ANTHROPIC_BASE_URL = "https://other.invalid", ANTHROPIC_API_KEY = "its"', "its"),
        ('ANTHROPIC_BASE_URL = "https://relay.invalid"', "first"),
    ],
)
def test_a_fallback_with_its_own_provider_and_key_does_not_get_the_firsts_key(desk, own, key):
    text = phase(CLAUDE + f'env.ANTHROPIC_API_KEY = "first"\nfallback = [{{ env = {{ {own} }} }}]')
    assert [job.env["ANTHROPIC_API_KEY"] for job in jobs(desk, text)[1]] == ["first", key]


def test_a_phase_may_not_take_every_permission_from_the_run_and_leave_its_sandbox(desk):
    run = '[run]\nagent = "claude"\npermissions = "all"\nprogram = ["sh", "box", "claude"]\n'
    said = desk.error(f'{run}[[phase]]\nname = "a"\nagent = "codex"\nprompt = "Go."')
    assert "outside its `program`" in said
