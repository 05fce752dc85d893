"""Granted folders around the checkout, at the relative paths by which the project knows them."""

from runner.pipeline.context import Context
from runner.sandbox.mounts import beside_workspace
from runner.sandbox.protocol import Mount
from runner.text import some_of


def mounts_for(context: Context, workspace: str) -> list[Mount]:
    plan = context.plan
    if plan.source.root is None:
        return []
    mounts, left_out = beside_workspace(plan.mounts, plan.source.root, workspace, plan.backend.shows)
    if left_out:
        context.warn(
            f"only the full path leads to {some_of(left_out)}, since the guest has its own files in that place"
        )
    return mounts
