"""Prints, for each source, the examples that `fit` trains on in each epoch."""

import json

import grain
import keras
import numpy as np
import tensorflow as tf
from torch.utils.data import DataLoader

from echo_bench import echo
from echo_bench.callbacks.keras import EchoCallback

X = np.eye(10, dtype="float32")


class Uses(keras.callbacks.Callback):
    """Each use of an example raises its own weight by 1."""

    def on_train_begin(self, logs=None):
        self.counts = []

    def on_epoch_end(self, epoch, logs=None):
        self.counts.append(self.model.get_weights()[0].ravel().round().tolist())


class Pairs(keras.utils.PyDataset):
    ended = 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[4 * index :][:4], X[4 * index :][:4, :1]

    def on_epoch_end(self):
        self.ended += 1


def fit(stream):
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((10,)), layer])
    loss = lambda true, outputs: -keras.ops.sum(outputs)  # noqa: E731
    model.compile(keras.optimizers.SGD(1.0), loss)
    model.fit(stream, epochs=2, verbose=0, shuffle=False, callbacks=[uses := Uses()])
    return uses.counts


def check_losses():
    """A batch's loss falls by 1 with each of its uses."""
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((40,)), layer])
    model.compile(keras.optimizers.SGD(1.0), lambda true, outputs: -keras.ops.sum(outputs))
    stream = echo([(x[None], x[None, :1]) for x in np.eye(40, dtype="f")], 2, level="batch")
    callbacks = [EchoCallback(stream)]
    logs = model.fit(stream, verbose=0, shuffle=False, callbacks=callbacks).history
    found = logs["echo/fresh_loss"] + logs["echo/repeat_loss"]
    assert np.allclose(found, [0, -1], atol=1e-3), found


check_losses()
pairs = [(x, x[:1]) for x in X]
results = {
    "PyDataset": fit(echo(own := Pairs(), 2, level="example")),
    "DataLoader": fit(echo(DataLoader(pairs, 4, shuffle=True), 2, level="example")),
    "Grain": fit(echo(grain.MapDataset.source(pairs).batch(4), 2, level="example")),
    "tf.data": fit(
        echo(tf.data.Dataset.from_tensor_slices((X, X[:, :1])).batch(5), 2, level="batch")
    ),
}
assert own.ended >= 2
print(json.dumps(results))
