"""Clones of the rig's repository."""


def clone(rig, *options):
    rig.git("config", "uploadpack.allowFilter", "true")
    rig.git("clone", "-q", *options, f"file://{rig.repo}", rig.folder / "clone")
    return rig.folder / "clone"


def sparse_and_partial(rig):
    rig.commit({"other/big.txt": "x"})
    checkout = clone(rig, "--filter=blob:none", "--sparse")
    rig.git("sparse-checkout", "add", "src", cwd=checkout)
    return checkout
