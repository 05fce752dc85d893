"""Which inherited variables git does not get. It imports nothing of the runner, so that `ls` stays quick."""

import re

# Those that stay say where the user's config is and how to reach a server. The rest would redirect a command.
REDIRECTING = re.compile(r"GIT_(?!(CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|EXEC_PATH|SSH.*|SSL.*|CEILING_DIRECTORIES)$).*")
