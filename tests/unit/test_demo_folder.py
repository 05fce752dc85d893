"""What becomes of the demo's temporary folder."""

import contextlib
import tempfile

import pytest

from runner.features.demo import sample_run
from runner.store.home import Home


@pytest.mark.parametrize("stays_open", [True, False])
def test_the_folder_stays_only_for_a_run_that_is_still_open(tmp_path, monkeypatch, stays_open):
    """`runner recover` needs its state, to remove the sandbox."""

    def start(task, *, repo, **options):
        run = Home(repo.parent / "state").run("0101-0000-abcd")
        (run.private if stays_open else run.evidence).mkdir(parents=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sample_run, "made_up_user", lambda folder: contextlib.nullcontext((_Model(), {})))
    monkeypatch.setattr(sample_run, "start", start)
    with pytest.raises(KeyboardInterrupt), sample_run.demo_run(None, keep=False):
        pass
    left = [Home(folder / "state").open_run_ids() for folder in tmp_path.iterdir()]
    assert left == ([["0101-0000-abcd"]] if stays_open else [])


class _Model:
    def script(self, *steps):
        pass
