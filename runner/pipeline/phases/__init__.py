"""One file for each phase. `pipeline/run.py` has their order."""
