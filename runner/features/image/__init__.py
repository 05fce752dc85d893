"""Building a guest image for Docker or Podman."""
