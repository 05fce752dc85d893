"""A Python and Node monorepo, from `init` to `apply`, with the real pip and npm."""

import shutil
from pathlib import Path

import pytest

from evals.rig import ROOT, record_of
from runner.features.demo.model import Shell, hand_off
from tests.daily_use.registries import NpmRegistry, PythonIndex


@pytest.mark.timeout(600)
@pytest.mark.parametrize("backend", ["bubblewrap", "docker"])
def test_init_prepare_three_runs_a_repair_a_follow_up_and_apply(rig, started, backend):
    rig.env |= started(backend).env
    shutil.copytree(ROOT / "fixtures/monorepo", rig.repo, dirs_exist_ok=True)
    with PythonIndex() as index, NpmRegistry() as registry:
        (rig.home / ".config/pip").mkdir(parents=True)
        (rig.home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = http://127.0.0.1:{index.port}/simple\n")
        (rig.home / ".npmrc").write_text(f"registry=http://127.0.0.1:{registry.port}/\nupdate-notifier=false\n")
        locked = rig.run("npm", "install", "--package-lock-only", "--no-audit", cwd=rig.repo / "web")
        assert locked.code == 0, locked
        assert rig.runner("init").code == 0
        rig.commit({})
        assert rig.runner("trust").code == 0
        prepared = rig.runner("prepare")
        assert prepared.code == 0, prepared
    # The registries are gone now, so whatever works from here on has started from the stored environment.

    broken = Shell("sed -i 's/, 3)/, 4)/' web/label.js")
    mended = Shell("sed -i 's/, 4)/, 1 + 2)/' web/label.js")
    scripts = {
        "Tidy the label": [broken, hand_off("web/label.js"), mended, hand_off("web/label.js")],
        "Add a tax rate": [Shell("echo 'TAX = 0.2' >> api/prices.py"), hand_off("api/prices.py")],
        "Write the notes": [Shell("(cd web && node test.js) && echo one > NOTES"), hand_off("NOTES")],
    }
    scripts["Write the notes"] += [Shell("echo two >> NOTES"), hand_off("NOTES")]
    for task, steps in scripts.items():
        rig.model.script(*steps, when=task)
    children = [rig.spawn("start", "--json", "--auth", "lease", "--attempts", "2", task) for task in scripts]
    records = [record_of(child, timeout=400) for child in children]
    label, tax, notes = records
    assert [record["outcome"] for record in records] == ["verified"] * 3, [record["reason"] for record in records]
    for record in records:
        assert record["environment"]["reused"]
        assert record["environment"]["inputs"]
        assert len(record["checks"]) == 2
    assert [attempt["outcome"] for attempt in label["attempts"]] == ["checks_failed", "verified"]
    assert {box["backend"] for record in records for box in record["sandboxes"]} == {backend}

    more = rig.runner("continue", notes["id"], "--json", "Add a second line").json
    for record, flags in ((label, []), (tax, ["--squash"]), (more, ["--verify"])):
        applied = rig.runner("apply", record["id"], *flags)
        assert applied.code == 0, applied
    assert Path(rig.repo, "NOTES").read_text() == "one\ntwo\n"
    assert "1 + 2" in rig.git("show", "HEAD:web/label.js")
    assert "TAX" in rig.git("show", "HEAD:api/prices.py")
    assert rig.git("status", "--porcelain") == ""
