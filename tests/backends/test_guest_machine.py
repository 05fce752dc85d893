"""What a project expects of its machine, on every back end."""

from pathlib import Path

from runner.features.demo.model import Shell, hand_off


def test_time_zone_sibling_and_setups_programs(rig):
    (rig.folder / "common").mkdir()
    (rig.folder / "common/word").write_text("beside\n")
    rig.commit({".gitignore": "node_modules\n"})
    install = "mkdir -p node_modules/.bin; printf '#!/bin/sh\\necho installed' > node_modules/.bin/tool"
    ask = "date +%z; cat ../common/word; tool"
    args = ("--ro", "../common", "--setup", f"{install}; chmod +x node_modules/.bin/tool", "--verify", ask)
    record = rig.start(Shell(f"{ask}; echo two > a.txt"), hand_off("a.txt"), args=args, env={"TZ": "JST-9"})

    assert record["outcome"] == "verified"
    assert rig.outputs == ["+0900\nbeside\ninstalled\n"]
    assert Path(record["run_dir"], "check-1.log").read_text() == rig.first_output
