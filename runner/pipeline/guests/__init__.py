"""What the phases use to run a guest: its sandbox, its network, its commands, and files that are ready for it."""
