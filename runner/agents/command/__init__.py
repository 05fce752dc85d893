"""Any other agent, or a plain script: the command that `--agent-command` names."""
