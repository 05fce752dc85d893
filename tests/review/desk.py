"""One real run gives the record. Most tests then pair a copy of it with commits made by plain git, which is quicker."""

import itertools
import json
import shutil

from evals.apply_faults import PROGRAM
from evals.rig import ROOT
from runner.features.demo.model import Shell, hand_off
from runner.files import remove_tree

LINES = "".join(f"line {number}\n" for number in range(1, 21))
FILES = {"a.txt": LINES, "b.txt": "b\n", ".gitignore": ".env\n", "sub/check.sh": "test ! -e ../forbidden\n"}
AGENT = """sed -i 's/^line 2$/two/' ../a.txt && git commit -qam 'Spell two' --author='Somebody <else@example.com>'
echo new > ../new.txt"""
NUMBERS = itertools.count(1000)


class Desk:
    def __init__(self, rig):
        self.rig = rig
        self.repo = rig.repo
        self.git = rig.git
        self.base = rig.commit(FILES)
        flags = ("--setup", "echo made > /tmp/made; touch $HOME/made", "--verify", "test -e $HOME/made && sh check.sh")
        self.run = rig.start(Shell(AGENT), hand_off("a.txt", "new.txt"), args=flags, task="Spell", cwd=rig.repo / "sub")
        assert self.run["outcome"] == "verified", self.run["reason"]
        self.ran = rig.folder / "ran"
        shutil.copytree(rig.repo, rig.folder / "saved")

    def reset(self):
        remove_tree(self.repo)
        remove_tree(self.rig.state / "applies")
        shutil.copytree(self.rig.folder / "saved", self.repo)
        self.ran.unlink(missing_ok=True)

    def sh(self, script):
        done = self.rig.run("sh", "-ec", 'c() { git add -Af; git commit -qm "$1"; }\n' + script)
        assert done.code == 0, done
        return self.git("rev-parse", "HEAD")

    def result(self, script, start="main", **fields):
        """A run whose result is what this script commits. Call it before adding hooks or loose files."""
        base = self.git("rev-parse", "main")
        commit = self.sh(f"git switch -q --detach {start}\n{script}")
        self.git("switch", "-q", "main")
        run_id = f"0101-0000-{next(NUMBERS)}"
        record = self.run | {"id": run_id, "base_commit": base, "result_commit": commit} | fields
        (self.rig.state / "runs" / run_id).mkdir()
        (self.rig.state / "runs" / run_id / "typed.json").write_text("{}")
        (self.rig.state / "runs" / run_id / "record.json").write_text(json.dumps(record))
        return run_id

    def script(self, path, body):
        (self.repo / path).parent.mkdir(parents=True, exist_ok=True)
        (self.repo / path).write_text(f"#!/bin/sh\n{body}\n")
        (self.repo / path).chmod(0o755)

    def apply(self, run_id, *flags, **options):
        return self.rig.runner("apply", run_id, "--json", *flags, **options)

    def refused(self, run_id, *flags, **options):
        before = self.state()
        done = self.apply(run_id, *flags, **options)
        assert self.state() == before, done
        return done.json["error"] | {"exit": done.code, "err": done.err}

    def state(self):
        paths = [path for path in self.repo.rglob("*") if ".git" not in path.parts]
        files = {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}
        return files, self.rig.run("sh", "-c", "git for-each-ref; git status -bs --ignored; git ls-files -s").out

    def log(self, form="%s", since=None):
        return self.git("log", "--reverse", f"--format={form}", f"{since or self.base}..").split("\n")

    def what_ran(self):
        return self.ran.read_text().split() if self.ran.exists() else []

    def leftovers(self):
        """What an apply that has ended, or been recovered, must not leave."""
        mine = [*self.repo.glob(".git/runner-apply"), *self.repo.glob(".runner-apply*")]
        return [*mine, *self.repo.glob(".git/**/*.lock"), *self.rig.state.glob("applies/*")]

    def at(self, moment, script, *arguments):
        """Run the runner, and this script at that moment of it. See `evals.apply_faults`."""
        done = self.rig.run(*PROGRAM, moment, script, *arguments, "--json", env={"PYTHONPATH": str(ROOT)})
        assert "Traceback" not in done.err, done
        return done
