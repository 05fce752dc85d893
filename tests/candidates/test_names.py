"""Which names mean a group."""

from runner.store.home import Home


def test_a_name_means_a_group_only_if_it_fits_no_other_run(tmp_path):
    home = Home(tmp_path)
    members = ["0314-0915-k2xm1", "0314-0915-k2xm2"]
    for run_id in [*members, "0314-0916-aaam", "0314-0917-bbbm"]:
        (home.runs / run_id).mkdir(parents=True)
    for name in ("0314-0915-k2xm", "0314-0915", "k2xm", "xm"):
        assert [paths.id for paths in home.find_members(name)] == members
    for name in ("m", "0314", "", "k2xm3"):
        assert home.find_members(name) == []
