"""The checksums, of examples that are also augmented on the host."""

import dataclasses

import checksums
import numpy as np


def host_augment(rng, example):
    return {"number": np.uint32(example["number"] + (rng.bit_generator.random_raw() >> 40))}


workload = dataclasses.replace(checksums.workload, host_augment=host_augment)
