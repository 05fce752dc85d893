"""What set-up made or downloaded, kept for later runs."""
