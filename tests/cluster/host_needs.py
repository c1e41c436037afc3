"""Prints what a pod's host installs, so that .ci/cluster can fetch it before it goes offline."""

from importlib import metadata

from packaging.requirements import Requirement

from echo_bench.cluster.wheel import pins

EXTRAS = ("gcs", "tpu")

if __name__ == "__main__":
    for requirement in map(Requirement, metadata.requires("echo-bench")):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate({"extra": extra}) for extra in EXTRAS):
            print(requirement)
    print(*pins(EXTRAS), sep="\n")
