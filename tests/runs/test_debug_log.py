from fansup.simulator.provider import Provider
from fansup.simulator.replies import Answer, Overloaded
from tests.simulator.scripts import in_turn


def test_the_debug_log_is_off_by_default(project):
    project.shell("true")
    project.run()
    assert not project.folder.debug_log.exists()


def test_the_debug_log_follows_a_unit_and_holds_no_secret(project):
    with Provider(in_turn(Overloaded(), Answer())) as provider:
        more = 'check = "true"\n[notify]\nurl = "http://127.0.0.1:{}/secret-topic"'
        project.agents(provider, more=more.format(provider.url.rpartition(":")[2]), run="gateway = true")
        project.run(env={"FANSUP_DEBUG": "1", "ANTHROPIC_API_KEY": "secret-key"})
    text = project.folder.debug_log.read_text()
    for words in "AttemptStarted(unit='work:a'", "work:a has reached the stage check", "RunEnded(":
        assert words in text
    assert "secret" not in text
