"""Reading a patch with no repository, also one that was cut like a log."""

import io

import pytest

from runner.cli.long_output import say_long_json
from runner.cli.output import say_json
from runner.review import file_part, patches
from runner.review.file_part import FilePart
from runner.review.patches import numbered, split_patch, totals


def edit(name, hunk="@@ -1 +1,2 @@\n-one\n+two\n+three\n"):
    return f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n{hunk}"


def rename(old, new):
    return f"diff --git a/{old} b/{new}\nsimilarity index 100%\nrename from {old}\nrename to {new}\n"


def read(*sections):
    return split_patch(FilePart.whole(io.BytesIO("".join(sections).encode(errors="surrogateescape"))))


def test_each_renamed_file_has_its_own_old_name():
    files = read(rename("a b/c", "d"), edit("same"), rename("e", "f"))
    assert {file.path: file.old_path for file in files} == {"d": "a b/c", "same": None, "f": "e"}


def test_a_cut_costs_only_the_counts_of_the_file_that_it_falls_in():
    cut = edit("cut", "@@ -1 +1,900 @@\n-one\n[runner: 3 MiB of output truncated here]\n+end\n")
    files = read(edit("first"), cut, edit("last"))
    assert {file.path: file.added for file in files} == {"first": 2, "cut": 0, "last": 2}
    assert [file.path for file in files if "incomplete" in file.remarks] == ["cut"]


def test_the_totals_and_the_json_say_that_a_cut_file_is_not_counted():
    whole, cut = read(edit("whole"), edit("cut", "@@ -1 +1,900 @@\n-one\n"))
    assert totals([whole]) == "1 file, +2 -1"
    assert totals([whole, cut]) == "2 files, at least +2 -1"
    assert whole.as_json()["incomplete"] is False
    assert cut.as_json()["incomplete"] is True


def test_a_file_whose_header_is_cut_is_still_listed():
    (file,) = read("diff --git a/old b/new\n[runner: 3 MiB of output truncated here]\n+end\n")
    assert file.path == "diff --git a/old b/new"


def test_a_file_that_became_a_link_is_deleted_and_added():
    gone = "diff --git a/x b/x\ndeleted file mode 100644\n--- a/x\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n"
    link = "diff --git a/x b/x\nnew file mode 120000\n--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+target\n"
    assert [file.remarks for file in read(gone, link)] == [["deleted"], ["added", "link"]]


def test_lines_are_numbered_on_both_sides():
    (file,) = read(edit("f", "@@ -7,2 +9,2 @@\n same\n--- old\n\\ No newline at end of file\n+++ new\n"))
    _hunk, *rows = numbered(file.lines(100))
    assert [row.kind for row in rows] == ["context", "removed", "context", "added"]
    assert [row.old_number for row in rows] == [7, 8, None, None]
    assert [row.new_number for row in rows] == [9, None, None, 10]


@pytest.mark.parametrize(("chunk", "batch"), [(1, 10_000), (2, 10_000), (11, 20), (12, 200), (10_000, 10_000)])
def test_it_is_read_alike_wherever_a_chunk_or_a_batch_ends(monkeypatch, chunk, batch):
    monkeypatch.setattr(file_part, "_CHUNK", chunk)
    monkeypatch.setattr(patches, "_BATCH", batch)
    text = edit("text", "@@ -1 +1,2 @@\n-diff --git a/x b/x\n+é€😀\udce2\r@@ -\n+\n")
    shown = "diff --git a/bin b/bin\nindex 1..2 100644\nGIT binary patch\n"
    encoded = "literal 2\nJcmZQz0ssI600RI3\n\nliteral 2\nJcmZQz1ONa700IC2\n\n"
    cut = edit("cut", "@@ -1 +1,9 @@\n+no line fe")
    files = read(text, rename("old", "new"), shown + encoded, cut)

    assert [(file.name, file.added, file.remarks) for file in files] == [
        ("text", 2, []),
        ("old → new", 0, ["renamed"]),
        ("bin", 0, ["binary"]),
        ("cut", 0, ["incomplete"]),
    ]
    whole = "".join(piece.text for file in files for piece in file.pieces())
    assert whole == f"{text}{rename('old', 'new')}{shown}{cut}\n"
    assert [file.count_lines() for file in files] == [7, 4, 3, 5]
    assert [file.count_lines(with_header=False) for file in files] == [4, 0, 0, 2]
    assert list(files[0].lines(10))[4:] == [
        ("removed", "-diff --gi… [9 more characters]"),
        ("added", "+é€😀\udce2\r@@ -"),
        ("added", "+"),
    ]


def test_json_in_pieces_is_the_same_json(capsys):
    (file,) = read(edit("é"))
    pieces = ['a "b"\n', "", "😀\x1b"]
    say_long_json({"none": [], "files": [file, file], "patch": iter(pieces), "path": None})
    in_pieces = capsys.readouterr().out
    say_json({"none": [], "files": [file.as_json()] * 2, "patch": "".join(pieces), "path": None})
    assert in_pieces == capsys.readouterr().out
