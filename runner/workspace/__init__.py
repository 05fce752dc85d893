"""Git and the files of a run. `git` runs git, and `run_workspace` says where a run's trees are."""
