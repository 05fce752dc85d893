import codecs
import re

import pytest

from runner.errors import UsageError
from runner.features.batch.tasks import read_batch

TOML = '[defaults]\nverify = "make"\n[[tasks]]\ntask = "Fix é"\nname = "one"\n[[tasks]]\ntask = "Two"\nverify = []\n'
LINES = '{"task": "Fix é", "name": "one", "base": null}\n\n{"task": "Two", "verify": []}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="tasks"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_batch(tmp_path / name)

    return read


@pytest.mark.parametrize("text", [TOML, LINES])
@pytest.mark.parametrize(
    "save",
    [str.encode, lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(), lambda t: t.encode("utf-16")],
)
def test_both_formats_give_the_same_tasks_however_they_were_saved(read, text, save):
    entries = [(task.entry.task, task.entry.name, task.entry.verify) for task in read(save(text)).tasks]
    assert entries == [("Fix é", "one", None), ("Two", None, [])]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no task"),
        ('[[tasks]]\ntask = "a\n', "line 2"),
        ('[tasks]\ntask = "a"', "double brackets"),
        ('[[task]]\ntask = "a"', "task cannot stand at the top"),
        ('verify = "x"\n[[tasks]]\ntask = "a"', "move it under [defaults]"),
        ('[defaults]\nro = "/"\n[[tasks]]\ntask = "a"', "[defaults]: ro is not for a batch file; type --ro"),
        ('tasks = ["a"]', "entry 1: it is not a table"),
        (
            '[[tasks]]\ntask = "a"\n[[tasks]]\ntask = "b"\nverfy = "x"',
            "entry 2: verfy is not a key; rename it to verify",
        ),
        ('[[tasks]]\ntask = "a"\nbase = 1234', "entry 1: base must be text, not 1234"),
        ('{"task": " "}', "line 1: task: it is empty"),
        ('{"task": "a", "task": "b"}', "line 1: task is given twice"),
        ('{"task": "a", "name": "n"}\n{"task": "b", "name": "n"}', "line 2: line 1 is named n too"),
        ('{\n  "task": "a"\n}', "one whole object to a line"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, text, words):
    with pytest.raises(UsageError) as raised:
        read(text)
    assert words in raised.value.message


def test_every_mistake_is_reported_at_once(read):
    with pytest.raises(UsageError) as raised:
        read('{"name": "a"}\n{"task": "fine"}\n{"task": \n{"task": "b", "verify": [1]}\n')
    assert re.findall(r"^  (line \d+):", raised.value.message, re.MULTILINE) == ["line 1", "line 3", "line 4"]


def test_a_task_is_known_again_when_it_moves_but_not_when_it_changes(read):
    a, a_again, b = (task.key for task in read('{"task": "a"}\n{"task": "a"}\n{"task": "b"}').tasks)
    changed, *moved = (task.key for task in read('{"task": "b", "model": "m"}\n{"task": "a"}\n{"task": "a"}').tasks)
    assert len({a, a_again, b}) == 3
    assert moved == [a, a_again]
    assert changed not in (a, a_again, b)
