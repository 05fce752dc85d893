"""A machine that sleeps or reboots."""

import itertools
import os
import time

import pytest

from runner.agents.codex.credentials import CodexCredentials
from runner.features.demo.account import MadeUpAccount
from runner.process import ProcessIdentity, spawn, supervise

pytestmark = pytest.mark.promise(5)


def sleep_for_hours_between_readings(monkeypatch):
    hours = itertools.count(9)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3600 * next(hours))


def test_a_sleep_of_hours_expires_the_token(tmp_path, monkeypatch):
    login = CodexCredentials().read(MadeUpAccount().log_in(tmp_path, lifetime_s=3600))
    assert login.outlives(60)
    sleep_for_hours_between_readings(monkeypatch)
    assert not login.outlives(60)


def test_a_sleep_of_hours_uses_up_no_deadline(monkeypatch):
    sleep_for_hours_between_readings(monkeypatch)
    assert supervise(spawn(["sleep", "0.2"]), timeout=60, stdout=len, stderr=len) == "exited"


def test_a_sleep_of_hours_does_not_make_a_process_seem_dead(monkeypatch):
    me = ProcessIdentity.of(os.getpid())
    sleep_for_hours_between_readings(monkeypatch)
    assert me.is_alive()


def test_the_same_id_and_start_time_in_another_boot_is_another_process():
    me = ProcessIdentity.of(os.getpid())
    _boot, _, since_boot = me.started.rpartition("+")
    assert not ProcessIdentity(me.pid, f"another-boot+{since_boot}").is_alive()
