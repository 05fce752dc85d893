"""Reading Codex's login on the host."""

import time

from runner.agents.codex.credentials import CodexCredentials
from runner.features.demo.account import MadeUpAccount


def test_a_login_that_is_read_while_being_rewritten_is_read_again(tmp_path, monkeypatch):
    path = MadeUpAccount().log_in(tmp_path)
    whole = path.read_bytes()
    versions = iter([whole[: len(whole) // 2], whole])
    monkeypatch.setattr(time, "sleep", lambda _: path.write_bytes(next(versions)))
    assert CodexCredentials().read(path).raw == whole
