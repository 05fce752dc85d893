"""What is built on the lifecycle. No feature imports another."""
