"""What is built on the front door. They stand apart, though a batch can use the cluster."""
