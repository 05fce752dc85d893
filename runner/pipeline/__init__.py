"""The phases of a run. Start reading at `run.py`."""
