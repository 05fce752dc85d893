"""Committing a run's result on the user's branch. Start reading at `flow`."""

from runner.review.apply.flow import Applied, ApplyOptions, NotApplied, apply_result

__all__ = ["Applied", "ApplyOptions", "NotApplied", "apply_result"]
