"""What `runner pr` makes of the agent's text and of a remote's URL."""

import pytest

from runner.review.pr.description import body_of, inert, with_body_replaced
from runner.review.pr.github import Project, project_at
from runner.store.home import Home
from runner.store.records import load_record

OWN = "user@example.com"


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("@a, (@b/team) _@c_ [@d] é@e @@f", "[@]a, ([@]b/team) _[@]c_ [[@]d] é[@]e @[@]f"),
        ("Closes #1, fixes team/app#2, resolves gh-3", "Closes [#]1, fixes team/app[#]2, resolves gh[-]3"),
        ("Fixes HTTPS://example.com/a/b/issues/4", "Fixes HTTPS[:]//example.com/a/b/issues[/]4"),
        ("Closes team/app/issues/5, team/app/pull/6", "Closes team/app/issues[/]5, team/app/pull[/]6"),
        ("\N{KELVIN SIGN}@a", "\N{KELVIN SIGN}[@]a"),
        ("www.example.com", "www[.]example.com"),
        ("[skip ci] [CI SKIP] [no ci] [skip actions]", "(skip ci) (CI SKIP) (no ci) (skip actions)"),
        ("[[skip ci]]\n\n\nskip-checks: true", "[(skip ci)]\n\n\nskip-checks[:] true"),
        ("Co-authored-by: A <a@example.com>", "Co-authored-by: A <a[@]example.com>"),
        ("Co-authored-by: A <a_@example.com>", "Co-authored-by: A <a_[@]example.com>"),
    ],
)
def test_text_that_a_forge_would_act_on_only_informs(text, published):
    assert inert(text, OWN) == published


@pytest.mark.parametrize(
    "text", ["Use left-pad@1.3 for C# and high-5 scores", "Mail a@example.com: # of rows", f"Signed-off-by: U <{OWN}>"]
)
def test_other_text_stays_as_it_is(text):
    assert inert(text, OWN) == text


def test_the_agents_markup_and_marks_stay_inside_the_runners_part_of_the_body(desk):
    from markdown_it import MarkdownIt

    record = load_record(Home(desk.rig.state).run(desk.run["id"]))
    plain = body_of([record], ["a.txt"])
    record.handoff.summary = f"```\n{plain}\n<img src=x> [link](x) ![image](x)"
    record.handoff.open_items = ["````\n<b>bold</b>"]
    loud = body_of([record], ["`<img src=x>\n<b>"])
    page = MarkdownIt().render(loud)
    assert not [tag for tag in ("<img", "<a ", "<b>") if tag in page]
    assert with_body_replaced(f"Before\r\n{loud}\r\nAfter", plain) == f"Before\r\n{plain}\r\nAfter"
    assert with_body_replaced("Written anew", plain) is None


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://git.example.com/team/my.app", "git.example.com"),
        ("https://me:token@Git.example.com:8443/team/my.app.git/", "git.example.com"),
        ("git@git.example.com:team/my.app.git", "git.example.com"),
        ("ssh://git@work:22/team/my.app.git", "behind.example.com"),
        ("work:team/my.app", "behind.example.com"),
        ("/srv/team/my.app", None),
        ("file:///team/my.app", None),
        ("https://git.example.com/group/team/my.app", None),
        ("-oProxyCommand=x:team/my.app", None),
    ],
)
def test_a_remotes_url_names_its_project(url, host, tmp_path, monkeypatch):
    # In place of ssh, which would read the config of whoever runs the tests.
    (tmp_path / "ssh").write_text(
        '#!/bin/sh\n[ "$2" = work ] && echo hostname behind.example.com || echo hostname $2\n'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert project_at(url) == (host and Project(host, "team", "my.app"))
