"""Kill runs at random moments, many at a time, recover them, and look for anything lost or left behind."""
