"""What is done with runs: starting, waiting, stopping, recovering, following up and cleaning."""
