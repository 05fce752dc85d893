"""One run, from preflight to teardown, and its recovery. Start reading at `run.py`."""
