"""Checks that our ResNets give timm's logits when they are given timm's weights.

    pip install timm
    python benchmarks/resnet_logits.py

Downloads 150 MB of weights from Hugging Face. ResNet-18 stands for the two-convolution blocks of
SSD's backbone. Exits with 1 if a logit differs by more than `TOLERANCE`.
"""

import sys

import jax
import numpy as np
import timm
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from echo_bench.models.resnet import RESNET_50, Architecture, Layers, ResNet
from echo_bench.models.weights import load_weights

MODELS = {"resnet50.a1_in1k": RESNET_50, "resnet18.a1_in1k": Architecture((2, 2, 2, 2))}
TOLERANCE = 1e-3


def photos() -> np.ndarray:
    """scikit-learn's two photos and their mirror images, at 224 x 224."""
    whole = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    images = np.stack([np.asarray(ImageOps.fit(image, (224, 224))) for image in whole])
    return np.concatenate([images, images[:, :, ::-1]])


def their_logits(name: str, images: np.ndarray, train: bool) -> np.ndarray:
    model = timm.create_model(name, pretrained=True).train(train)
    pixels = (images / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        return model(torch.from_numpy(pixels).float().permute(0, 3, 1, 2)).numpy()


def our_logits(name: str, images: np.ndarray, train: bool) -> np.ndarray:
    model = ResNet(MODELS[name], 1000, Layers(virtual_batch_size=len(images)), rngs=nnx.Rngs(0))
    load_weights(model, hf_hub_download(f"timm/{name}", "model.safetensors"))
    with jax.default_matmul_precision("highest"):
        return np.asarray(nnx.jit(lambda model, images: model(images, train))(model, images))


def main() -> int:
    images, differences = photos(), []
    print(f"timm {timm.__version__}, torch {torch.__version__}, jax {jax.__version__}")
    for name in MODELS:
        for train in (False, True):
            theirs, ours = their_logits(name, images, train), our_logits(name, images, train)
            differences.append(np.abs(ours - theirs).max())
            print(
                f"{name}, {'batch' if train else 'running'} statistics: "
                f"largest difference {differences[-1]:.1e}, logits up to {abs(theirs).max():.1f}; "
                f"classes {ours.argmax(1).tolist()} here and {theirs.argmax(1).tolist()} in timm"
            )
    return 0 if np.max(differences) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
