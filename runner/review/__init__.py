"""What is done with a result: its diff, its report, and applying it."""
