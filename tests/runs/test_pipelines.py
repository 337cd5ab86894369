import json
import os
import time
from collections import Counter

from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, UsageLimit
from tests.project import eventually, toml

NOTE = 'echo "$FANSUP_UNIT" >> ran'
HOLD = 'while [ -e "hold-$FANSUP_ITEM" ]; do sleep 0.02; done'


def pipeline(project, answers, summary=""):
    """Each review prints the file `answers/ITEM`. A unit waits while there is a file `hold-ITEM`."""
    for name, answer in answers.items():
        project.write(f"answers/{name}", answer)
    project.plan(f"""
        [[phase]]
        name = "review"
        for_each = {toml(list(answers))}
        shell = {toml(f'{NOTE}; {HOLD}; cat "answers/$FANSUP_ITEM"')}

        [[phase]]
        name = "verify"
        for_each = {{ phase = "review", split = "json" }}
        shell = {toml(f"{NOTE}; {HOLD}; cat")}
        prompt = "{{{{ item }}}} in {{{{ source.item }}}}"

        [[phase]]
        name = "summary"
        shell = {toml(f"{NOTE}; cat")}
        prompt = "{{{{ phases.verify | join(', ', attribute='result') }}}}"
        {summary}
    """)


def test_a_pipeline_that_is_killed_in_the_middle_repeats_and_drops_nothing(project):
    pipeline(project, {"a": '["leak", "slow"]', "b": '```json\n["leak"]\n```', "c": "None: []"})
    project.touch("hold-b")
    project.touch("hold-slow")
    running = project.start()
    # A finding is verified while another file is still under review.
    project.until(done=3, running=2)
    eventually(lambda: len(project.lines("ran")) == 5)
    running.kill()
    (project.path / "hold-b").unlink()
    running = project.start()
    project.until(done=5, running=1)
    (project.path / "hold-slow").unlink()

    assert running.wait() == 0
    results = project.results()
    assert results["summary"] == "leak in a, slow in a, leak in b"
    assert sorted(project.lines("ran")) == sorted(results)


def test_a_pipeline_that_meets_a_limit_carries_on_where_it_stopped(project):
    answered, quota = Counter(), [4]

    def script(request):
        if answered.total() >= quota[0]:
            return UsageLimit(time.time() + 3600)
        prompt = request.user_text
        answered[prompt] += 1
        return Answer('I found ["leak", "race"].' if prompt.startswith("Review") else prompt)

    with Provider(script) as provider:
        project.plan(
            """
            [[phase]]
            name = "review"
            for_each = ["a", "b", "c"]
            prompt = "Review {{ item }}"

            [[phase]]
            name = "verify"
            for_each = { phase = "review", split = "json" }
            prompt = "{{ source.item }}:{{ item }}"

            [[phase]]
            name = "summary"
            prompt = "{% for unit in phases.verify %}<{{ unit.result }}>{% endfor %}"
            """,
            run=f'concurrency = 1\nagent = "claude"\nprogram = {toml(AGENT)}\n'
            f'env.ANTHROPIC_BASE_URL = "{provider.url}"',
        )
        project.run("--on-limit", "exit", code=75)
        before = project.states()
        quota[0] = 100
        project.run()

    assert Counter(before.values())["done"] == 4
    assert before["summary"] == "skipped"
    results = project.results()
    assert results["summary"] == "<a:leak><a:race><b:leak><b:race><c:leak><c:race>"
    assert before.keys() <= results.keys()
    assert list(answered.values()) == [1] * 10


def test_an_answer_without_json_fails_and_mending_it_brings_back_what_depends_on_it(project):
    pipeline(project, {"a": '["leak"]', "b": "It looks fine to me."})
    project.run(code=1)
    units = project.units()
    assert "holds no JSON" in units["review:b"]["error"]
    assert (units["summary"]["state"], units["summary"]["reason"]) == ("skipped", "dependency")
    assert "It looks fine to me." in project.fansup("logs", "plan.toml", "review:b").stdout

    project.write("answers/b", '["race"]')
    project.run("--retry-failed")
    assert project.results()["summary"] == "leak in a, race in b"
    assert [unit for unit, count in Counter(project.lines("ran")).items() if count > 1] == ["review:b"]


def test_a_partial_summary_is_told_of_later_results_and_run_again_on_request(project):
    pipeline(project, {"a": '["leak"]', "b": "Sorry."}, summary='allow_partial = true\noutput = "summary.md"')
    project.run(code=1)
    assert project.lines("summary.md") == ["leak in a"]

    project.write("by-hand.json", '["race"]')
    project.ctl("done", "review:b", "--result", "by-hand.json")
    assert "summary has 1 unit whose input has changed" in project.run()
    assert project.lines("summary.md") == ["leak in a"]
    project.run("--rerun-changed")
    assert project.lines("summary.md") == ["leak in a, race in b"]


def test_a_source_that_runs_again_keeps_the_findings_that_it_repeats(project):
    pipeline(project, {"a": '["leak", "race"]'})
    project.run()
    plan = project.path / "plan.toml"
    plan.write_text(plan.read_text().replace("answers/", "new/"))
    project.write("new/a", '["slow", "leak"]')
    (project.path / "ran").unlink()
    project.run("--rerun-changed")

    results = project.results()
    assert list(results.values())[1:] == ["slow in a", "leak in a", "slow in a, leak in a"]
    assert project.lines("ran") == ["review:a", list(results)[1], "summary"]


def test_json_that_is_asked_for_late_is_read_from_the_answers_already_there(project):
    phases = f"""
        [[phase]]
        name = "count"
        shell = '{NOTE}; cat'
        prompt = 'It is {{"n": 3}}.'
        # result = "json"

        [[phase]]
        name = "say"
        command = ["echo", "{{{{ phases.count[0].result.n }}}}"]
    """
    project.plan(phases)
    assert 'result = "json"' in project.run(code=1)
    project.plan(phases.replace("# ", ""))
    project.run("--retry-failed")
    assert project.results()["say"] == "3"
    assert project.lines("ran") == ["count"]


def test_stages_chain_and_each_sees_its_sources(project):
    project.plan("""
        [[phase]]
        name = "list"
        command = ["printf", '1\\n2\\n3\\n']

        [[phase]]
        name = "square"
        for_each = { phase = "list", split = "lines", where = "item != '2'" }
        shell = 'echo "{\\"n\\": $((FANSUP_ITEM * FANSUP_ITEM))}"'
        result = "json"

        [[phase]]
        name = "say"
        for_each = { phase = "square" }
        command = ["echo", "{{ source.source.id }}: {{ source.item }} gives {{ item.n }}"]
        output = "out/{{ source.item }}.txt"

        [[phase]]
        name = "nothing"
        for_each = { phase = "say", where = "false" }
        command = ["false"]

        [[phase]]
        name = "end"
        command = ["echo", "{{ phases.square | length }} {{ phases.nothing }}"]
    """)
    project.run()
    results = project.results()
    assert list(results.values())[1:] == [{"n": 1}, {"n": 9}, "list: 1 gives 1", "list: 3 gives 9", "2 []"]
    assert project.lines("out/3.txt") == ["list: 3 gives 9"]


def test_an_output_replaces_the_old_file_whole_and_an_answer_cannot_steer_it(project):
    old = project.write("out/kept.json", "old")
    os.link(old, project.path / "reader")
    names = [{"name": "kept"}, {"name": "../plan"}, {"name": "kept", "again": True}]
    project.plan(f"""
        [[phase]]
        name = "names"
        command = ["echo", {toml(json.dumps(names))}]

        [[phase]]
        name = "write"
        for_each = {{ phase = "names", split = "json" }}
        command = ["echo", "Here: {{{{ item }}}}"]
        result = "json"
        output = "out/{{{{ item.name }}}}.json"
    """)
    project.run(code=1)

    _, written, escaping, clashing = project.units().values()
    assert written["state"] == "done"
    assert "leads out of" in escaping["error"]
    assert "would both write" in clashing["error"]
    assert escaping["attempts"] == clashing["attempts"] == 0
    assert json.loads(old.read_text()) == {"name": "kept"}
    assert project.lines("reader") == ["old"]
    assert os.listdir(project.path / "out") == ["kept.json"]
    assert not (project.path / "plan.json").exists()
