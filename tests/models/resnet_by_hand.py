"""A residual network in NumPy, over arrays with PyTorch's names and layouts."""

import jax
import numpy as np
from flax import nnx
from numpy.lib.stride_tricks import sliding_window_view

from echo_bench.models.resnet import Layers, ResNet


def blank(architecture, kind=ResNet, **options):
    """A network of five classes that holds zeros, which spares compiling its initialisers."""
    arguments = (5, Layers(4, **options)) if kind is ResNet else (Layers(4, **options),)
    graph, state = nnx.split(
        nnx.eval_shape(lambda: kind(architecture, *arguments, rngs=nnx.Rngs(0)))
    )
    zeros = jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), state)
    return nnx.merge(graph, zeros)


def random_weights(architecture):
    random, weights = np.random.RandomState(0), {}

    def add(conv, norm, outputs, inputs, kernel):
        spread = (inputs * kernel**2) ** -0.5
        weights[f"{conv}.weight"] = random.normal(0, spread, (outputs, inputs, kernel, kernel))
        for name in ("weight", "running_var"):
            weights[f"{norm}.{name}"] = random.uniform(0.5, 1.5, outputs)
        for name in ("bias", "running_mean"):
            weights[f"{norm}.{name}"] = random.normal(0, 0.3, outputs)

    channels = architecture.width
    add("conv1", "bn1", channels, 3, architecture.stem_kernel)
    for stage, count in enumerate(architecture.blocks):
        width = architecture.width * 2**stage
        bottleneck = [(width, 1), (width, 3), (4 * width, 1)]
        for index in range(count):
            block, inputs = f"layer{stage + 1}.{index}", channels
            for n, (outputs, kernel) in enumerate(
                bottleneck if architecture.bottleneck else [(width, 3)] * 2, 1
            ):
                add(f"{block}.conv{n}", f"{block}.bn{n}", outputs, channels, kernel)
                channels = outputs
            if architecture.projection and inputs != channels:
                add(f"{block}.downsample.0", f"{block}.downsample.1", channels, inputs, 1)
    weights |= {"fc.weight": random.normal(size=(5, channels)), "fc.bias": random.normal(size=5)}
    arrays = {name: x.astype(np.float32) for name, x in weights.items()}
    return arrays | {"bn1.num_batches_tracked": np.array(7)}


def logits(architecture, weights, images):
    def layer(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        x = np.einsum("nhwirc,oirc->nhwo", _windows(x, kernel.shape[-1], stride), kernel)
        x = (x - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return x * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = layer(x, "conv1", "bn1", architecture.stem_stride).clip(0)
    if architecture.stem_pool:
        x = _windows(x, 3, 2).max(axis=(-2, -1))
    for stage, count in enumerate(architecture.blocks):
        for index in range(count):
            block, stride, y = f"layer{stage + 1}.{index}", 2 if stage and not index else 1, x
            for n, step in enumerate((1, stride, 1) if architecture.bottleneck else (stride, 1), 1):
                y = layer(y.clip(0), f"{block}.conv{n}", f"{block}.bn{n}", step)
            if f"{block}.downsample.0.weight" in weights:
                y += layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            else:
                y[..., : x.shape[-1]] += x[:, ::stride, ::stride]
            x = y.clip(0)
    return x.mean(axis=(1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]


def _windows(x, size, stride):
    padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]
