"""Finds a model's files: in a folder, in the Hugging Face cache, or by downloading them once."""

import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import describe, listing, one_line

_LOOKUP_SECONDS = 30
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_REQUIRED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SHARD_INDEX = "model.safetensors.index.json"
_SETTINGS = (*_REQUIRED, "generation_config.json", "chat_template.jinja", _SHARD_INDEX)
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_WHAT_FITS = (
    "Set `model` to the Hugging Face name or the folder of a chat model in safetensors form."
)

_downloading = threading.Lock()


def model_folder(model: str) -> Path:
    folder = Path(os.path.expanduser(model))
    if not folder.is_dir():
        if not _HUB_NAME.fullmatch(model):
            raise unusable(model, "there is no such folder")
        with _downloading:
            folder = _from_hub(model)
    if missing := _missing_files(folder):
        raise unusable(model, f"it lacks {listing(missing)}")
    return folder.resolve()


def unusable(model: str | Path, why: str) -> SetupError:
    return SetupError(f"Cannot use local model '{one_line(str(model))}': {why}. {_WHAT_FITS}")


def read_settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise unusable(file.parent, f"{file.name} is unreadable ({summary(error)})") from None


def summary(error: BaseException) -> str:
    return one_line(" ".join(describe(error).split()), 200)


def _missing_files(folder: Path) -> list[str]:
    index = folder / _SHARD_INDEX
    shards = read_settings(index).get("weight_map", {}).values() if index.is_file() else ()
    weights = sorted(set(shards)) or ["model.safetensors"]
    return [name for name in (*_REQUIRED, *weights) if not (folder / name).is_file()]


def _from_hub(name: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, try_to_load_from_cache

    # The variable is read on import, which may have happened already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and not _missing_files(Path(config).parent):
            return Path(config).parent
        return _download(name)
    except SetupError:
        raise
    except Exception as error:
        raise _download_error(name, error) from None


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info

    # Unlike the calls that list files, this one fails at once when there is no network.
    info = model_info(name, files_metadata=True, timeout=_LOOKUP_SECONDS)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    weights = sorted(filter(_WEIGHTS.fullmatch, sizes))
    if not weights:
        raise unusable(name, "it has no safetensors weights")
    # Weights come last, so a cache that holds them holds the optional files too.
    wanted = [file for file in _SETTINGS if file in sizes] + weights
    gigabytes = sum(sizes[file] for file in wanted) / 1e9
    size = f" ({gigabytes:.1f} GB)" if gigabytes else ""  # a mirror may not give sizes
    print(f"Downloading {name}{size}. This happens once.", file=sys.stderr)
    # Not `snapshot_download`: Python joins its threads at exit, so Ctrl-C would wait for them.
    paths = [hf_hub_download(name, file) for file in wanted]
    return Path(paths[0]).parent


def _download_error(name: str, error: Exception) -> SetupError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return SetupError(
            f"'{name}' is not a folder, and Hugging Face has no such model or refuses access "
            f"({status}). Check `model`; for a gated or private one, set HF_TOKEN."
        )
    return SetupError(
        f"Could not download '{name}' from Hugging Face ({summary(error)}). Check the name, the "
        "network and the free disk space, or set `model` to a folder that holds the model."
    )
