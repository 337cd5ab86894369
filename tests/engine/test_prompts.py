"""Which / and @ signs in a prompt are the plan's own, and what becomes of the others."""

import pytest

from fansup.common.time import now
from fansup.core.records import Feedback, FeedbackKind
from fansup.engine.attempt.beginning import Fresh
from fansup.engine.attempt.invocation import prompt
from tests.project import toml
from tests.units import edited


@pytest.fixture
def sent(rig):
    def render(agent, template, item, more="", feedback=None):
        rig.project.write("a.txt", "")
        keys = f'agent = "{agent}"\nprogram = ["true"]\nprompt = {toml(template)}\nfor_each = [{toml(item)}]'
        rig.project.plan(f'[[phase]]\nname = "w"\n{keys}\n{more}')
        unit = rig.open().scheduler.decide(now()).unit
        job = rig.engine.jobs.job(unit, rig.units)
        text, warning = prompt(
            rig.agents[agent],
            job,
            edited(unit, feedback=feedback and Feedback(FeedbackKind.CHECK, feedback)),
            Fresh(),
        )
        assert bool(warning) == (text.partition("\n\n")[0] != job.prompt or "(In the text" in text)
        return text.partition("\n\n(In the text")[0]

    return render


@pytest.mark.parametrize(
    ("agent", "template", "item", "expected"),
    [
        ("claude", "{{ item }} x", "/cost", " /cost x"),
        ("claude", "{{ item }} x", "/src/a.py", "/src/a.py x"),
        ("claude", "/{{ item }} x", "review", "/review x"),
        ("claude", "{% if item %}/review{% endif %} {{ item }}", "x", "/review x"),
        ("claude", "@{{ item }}", "a.txt", "@a.txt"),
        ("claude", "@a.txt {{ item | trim }}", "@a.txt.", r"@a.txt \@a.txt."),
        (
            "claude",
            "{{ item }}",
            '@"a.txt" @a.txt#L1 @property me@a.txt',
            r'\@"a.txt" \@a.txt#L1 @property me@a.txt',
        ),
        ("gemini", "@a.txt me@b.c {{ item }}", "@property", r"@a.txt me\@b.c \@property"),
        ("gemini", "{{ item }}", r"\@done @ x", r"\@done @ x"),
        ("codex", "{{ item }}", "/init @a.txt", "/init @a.txt"),
    ],
)
def test_only_a_sign_that_a_value_brought_is_defused(sent, agent, template, item, expected):
    assert sent(agent, template, item) == expected


def test_a_variable_of_the_plan_is_its_own_text(sent):
    assert (
        sent("claude", "{{ vars.go }} {{ item }}", "x", '[vars]\ngo = "/review @a.txt"') == "/review @a.txt x"
    )


def test_the_output_of_a_check_is_only_text(sent):
    assert "error in \\@a.txt" in sent("claude", "Do {{ item }}.", "x", feedback="error in @a.txt")
