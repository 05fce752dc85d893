import pytest

from runner.config.layers import Layers
from runner.errors import UsageError


@pytest.fixture
def layers(tmp_path):
    (tmp_path / "runner.toml").write_text('setup = "npm ci"\nsetup_inputs = "package-lock.json"\n')
    return lambda **flags: Layers.read(tmp_path, flags, tmp_path, tmp_path / "config.toml")


def test_inputs_need_no_more_trust_than_their_commands(layers):
    assert layers().needing_trust() == {}


def test_inputs_are_dropped_with_the_commands_that_they_were_written_for(layers):
    assert layers(setup=["npm ci", "npm run build"]).merge(trusted=True).setup_inputs == []
    assert layers(setup=["npm ci"]).merge(trusted=True).setup_inputs == ["package-lock.json"]
    assert layers(setup=["make"], setup_inputs=["Makefile"]).merge(trusted=True).setup_inputs == ["Makefile"]


def test_a_bad_pattern_is_refused_by_its_flag(layers):
    with pytest.raises(UsageError, match=r"--setup-input: .* is not a pattern"):
        layers(setup_inputs=["deps\\"])
