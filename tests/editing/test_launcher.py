from fansup.simulator.demo import AGENT
from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Overloaded, Shell
from tests.editing.repository import units
from tests.project import of_type
from tests.simulator.scripts import in_turn


def test_every_attempt_goes_through_the_launcher_to_a_program_that_only_it_can_find(project):
    project.write("elsewhere/agent", f'#!/bin/sh\nexec {" ".join(AGENT)} "$@"\n', executable=True)
    launch = '#!/bin/sh\necho "$*" >>launched; shift; PATH=$PWD/elsewhere exec "$@"\n'
    project.write("bin/launch", launch, executable=True)
    more = 'launcher = ["launch", "--node=any"]\nsetup = ["true"]\ncheck = ["true"]'
    with Provider(in_turn(Shell("ls"), Overloaded(), Answer("Fine."))) as provider:
        project.agents(provider, more=more, program=["agent"])
        project.run()

    first, second = project.lines("launched")
    assert first.startswith("--node=any agent -p ")
    assert second == f"{first} --resume {units(project)['work:a'].conversation.id}"
    assert project.results() == {"work:a": "Fine."}


def test_slurms_own_lines_hide_no_limit_and_its_exit_0_is_no_success(project):
    # As printed by Slurm 22.05. tests/real/test_slurm.py meets them on a cluster.
    cancelled = "slurmstepd-n1: error: *** STEP 4.0 ON n1 CANCELLED AT 2026-09-14T10:54:57 ***"
    line = f"""exec >&2; case $FANSUP_ITEM$FANSUP_ATTEMPT in
      lost1) echo 'srun: error: Node failure on n1';;
      cancelled1) echo '{cancelled}';;
      limited1) echo "You've hit your usage limit."
        echo 'srun: error: n1: task 0: Exited with exit code 1'; exit 1;;
    esac"""
    items = ["lost", "cancelled", "limited"]
    project.shell(line, items, 'launcher = ["env"]', run="concurrency = 1", limits="probe_every = 0.1")

    endings = of_type(project.events(code=1), "attempt_ended")

    assert {item: [end["outcome"] for end in endings if end["unit"] == f"work:{item}"] for item in items} == {
        "lost": ["transient", "done"],
        "cancelled": ["failed"],
        "limited": ["quota", "done"],
    }
