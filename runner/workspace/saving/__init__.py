"""From a stopped guest's files to a commit on a branch."""
