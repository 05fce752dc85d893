"""What a guest is given of git, and reading what it leaves as untrusted data."""
