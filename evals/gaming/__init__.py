"""Results that game the checks, and honest ones, each judged by a whole run. The cases are model-written."""
