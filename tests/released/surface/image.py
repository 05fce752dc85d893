"""What `runner image build --json` prints. The rig must have Podman."""

from tests.released.surface.output import Tour


def facts(rig):
    (rig.repo / "Dockerfile").write_text("FROM scratch\nCOPY a.txt /\n")
    tour = Tour(rig)
    tour.visit("image build --backend podman --network none --file Dockerfile")
    return tour.facts
