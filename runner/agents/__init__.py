"""The coding agents: one protocol, and a folder for each agent."""
