"""What `doctor --live` leaves out of its summary for a bug report."""

from runner.features.live_check import shareable


def test_the_servers_names_for_an_account_are_left_out():
    said = "Project `proj_MadeUp0123456789` in organization org-MadeUp0123456789 of me@example.com. user-agent a@0.1.2"
    assert shareable(said) == "Project `[ACCOUNT]` in organization [ACCOUNT] of [ACCOUNT]. user-agent a@0.1.2"


def test_a_home_folder_is_left_out_also_where_it_is_a_link(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    assert shareable(f"{tmp_path}/link/a and {tmp_path.resolve()}/real/b") == "~/a and ~/b"
