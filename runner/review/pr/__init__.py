"""Publishing a run's result as a pull request. Start reading at `flow`.

It acts on a remote with the user's credentials, so only the command line imports it: no library call, webhook or
delegated task leads here.
"""
