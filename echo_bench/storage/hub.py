"""The files of a published model, from a path or from the Hugging Face Hub."""

import importlib
import re
from pathlib import Path

from echo_bench.errors import InputError, import_extra

# A mistyped path is not to be sent to the hub.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE = re.compile(r"(?i).*\.(safetensors|npz|json|pth?|bin|ckpt)")


def model_file(source: str, name: str) -> Path:
    """The file `name` of a folder or a hub name. A file stands for itself and for its folder."""
    if found := find_model_file(source, name):
        return found
    raise InputError(f"{source} has no {name}. Give a model that has one, or the file's path.")


def find_model_file(source: str, name: str) -> Path | None:
    """None if the model lacks that file."""
    if (place := Path(source).expanduser()).exists():
        if place.is_file() and (place.suffix.lower() == ".json") == name.endswith(".json"):
            return place
        file = (place.parent if place.is_file() else place) / name
        return file if file.is_file() else None
    if _FILE.fullmatch(source) or not _HUB_NAME.fullmatch(source) or place.parent.is_dir():
        raise InputError(
            f"There is no file or folder at {source}. Check the path, or give a name on the "
            "Hugging Face Hub as OWNER/MODEL."
        )
    hub = import_extra("huggingface_hub", "hub", "Reading from the Hugging Face Hub")
    errors = importlib.import_module("huggingface_hub.errors")
    try:
        return Path(hub.hf_hub_download(source, name))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # Its errors, and those of its HTTP client, share no class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{source} is no folder, and the Hugging Face Hub did not give its {name}: {cause} "
            "Check the name, or download the model and give its folder."
        ) from error
