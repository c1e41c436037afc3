"""The blobs, from a source that takes far longer than their step."""

import dataclasses
import time

from tests import blobs


def data(path):
    whole = blobs.data(path)
    points, labels = whole.train

    def batches():
        for start in range(0, len(labels), 16):
            time.sleep(0.02)
            yield points[start : start + 16], labels[start : start + 16]

    return dataclasses.replace(whole, train=batches, classes=3)


workload = dataclasses.replace(blobs.workload, data=data)
