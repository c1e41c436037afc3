"""A decoder whose examples tell their record. Other processes import it, so it needs little."""

import numpy as np


class Numbers:
    def one(self, record, name):
        number = int(record.get("label", record.get("cls")))
        return [10 * number + part for part in range(number % 3)]

    def join(self, decoded):
        return {"n": np.array([x for each in decoded for x in each], int)}
