"""Tab completion in the user's shell."""


def test_the_shell_completes_run_ids(rig):
    for name in ("0101-0000-aaaa", "0202-0000-bbbb"):
        (rig.state / "runs" / name).mkdir(parents=True)
    asking = {"_RUNNER_COMPLETE": "complete_bash", "COMP_WORDS": "runner show 01", "COMP_CWORD": "2"}
    assert rig.runner(env=asking).out.split() == ["0101-0000-aaaa"]
