"""Plans that would take time or memory without end are refused in words. `benchmarks.limits` times them."""

import pytest

from fansup.plan.answers import NoJson, find_json
from tests.plan.desk import CAT, phase
from tests.project import toml

ENDLESS = {
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}": "takes too long",
    "{% for a in range(99999) %}{% for b in range(99999) %}" + "x" * 99 + "{% endfor %}{% endfor %}": "10 MB",
    "{{ 'x' * 10**10 }}": "over the limit of 10 MB",
    "{{ [1] * 10000000000 }}": "over the limit of 10 MB",
    "{{ 10**(10**10) }}": "over the limit of 10 MB",
    "{% for a in [1] %}" * 21 + "{% endfor %}" * 21: "nested too deeply",
}


@pytest.mark.parametrize(("template", "said"), ENDLESS.items(), ids=range(len(ENDLESS)))
def test_a_template_without_end_is_refused(desk, template, said):
    assert said in desk.error(phase(CAT + f"prompt = {toml(template)}"))


def test_ordinary_arithmetic_in_a_template_still_works(desk):
    (job,) = desk.jobs(
        phase(CAT + "prompt = \"{{ '-' * 3 }} {{ 2**64 }} {{ 1.5 * 10**9 }} {{ 10**9 * 10**9 }}\"")
    )
    assert job.prompt == f"--- {2**64} 1500000000.0 {10**18}"


def test_a_glob_with_too_many_choices_is_refused(desk):
    assert "over 10,000 patterns" in desk.error(phase(CAT + f'for_each.glob = "{"{a,b}" * 28}"'))


def test_a_glob_with_many_double_stars_visits_each_folder_once_for_each(desk):
    desk.write("d/" * 25 + "a.py")
    assert desk.names(f'{{ glob = "{"**/" * 25}*.py" }}') == ["d/" * 25 + "a.py"]


@pytest.mark.parametrize(
    "answer", ['{"a": "' + r"\" " * 400_000, "~" * 400_000 + "`", "[[1, 2], [3, 4], [5"], ids=range(3)
)
def test_a_cut_off_answer_is_refused_and_no_part_of_it_passes_for_the_whole(answer):
    with pytest.raises(NoJson):
        find_json(answer)


@pytest.mark.parametrize(("agent", "limit"), [("codex", 1 << 20), ("gemini", 8 << 20)])
def test_a_prompt_that_the_agent_would_refuse_or_cut_is_refused_first(desk, agent, limit):
    keys = f'agent = "{agent}"\nprogram = ["true"]\nprompt = "{{{{ \'x\' * {limit} }}}}'
    assert len(desk.jobs(phase(keys + '"'))[0].prompt) == limit
    assert f"{agent} takes at most {limit:,} characters" in desk.error(phase(keys + 'x"'))
