"""What a pass of the checks is worth: which tests ran, and what a result did to them. Nothing here runs a guest."""
