"""A tiny GPT-2 in the files of a published one. As in GPT-2, token 0 is "!"."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END, WIDTH = 256, 8


def write_tokenizer(folder, reverse=False):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=reverse)
    tokenizer = Tokenizer(models.BPE({x: at for at, x in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.enable_truncation(5)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def write_gpt2(folder, **changes):
    write_tokenizer(folder)
    sizes = {"n_layer": 2, "n_embd": WIDTH, "n_head": 2, "n_positions": 128, "vocab_size": END + 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"} | sizes | changes))
    layers = {"ln_f": (WIDTH,)}
    for block in ("h.0", "h.1"):
        layers |= {f"{block}.ln_1": (WIDTH,), f"{block}.ln_2": (WIDTH,)}
        widths = {
            "attn.c_attn": (1, 3),
            "attn.c_proj": (1, 1),
            "mlp.c_fc": (1, 4),
            "mlp.c_proj": (4, 1),
        }
        layers |= {f"{block}.{name}": (a * WIDTH, b * WIDTH) for name, (a, b) in widths.items()}
    shapes = {"wte.weight": (END + 1, WIDTH), "wpe.weight": (128, WIDTH), "h.0.attn.bias": (4, 4)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    arrays = {f"transformer.{k}": np.float32(random.normal(0, 0.4, x)) for k, x in shapes.items()}
    save_file(arrays, folder / "model.safetensors")
    return folder
