"""The demo, and the stand-ins for OpenAI's service that it shares with the tests and the evaluations."""
