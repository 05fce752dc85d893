"""Codex's SQLite files break on a folder that a VM shares with the host."""

import pytest

from runner.features.demo.model import Shell, hand_off

LIST = "find $CODEX_HOME ~ . -name '*.sqlite*' | wc -l; find /tmp -name 'state*.sqlite' | wc -l"


@pytest.mark.parametrize("engine", ["bubblewrap"], indirect=True)
def test_they_are_on_no_shared_folder_and_a_repair_still_has_the_conversation(rig):
    first = (Shell(f"{LIST}; echo wrong > a.txt"), hand_off("a.txt"))
    second = (Shell("echo right > a.txt"), hand_off("a.txt"))
    record = rig.start(*first, *second, args=("--verify", "grep right a.txt", "--attempts", "2"))
    assert record["outcome"] == "verified", record["reason"]
    assert rig.outputs[0].split() == ["0", "1"]
    assert "echo wrong" in str(rig.model.requests[-1].body)
