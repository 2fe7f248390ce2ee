"""Load `hf:NAME` and `hf:FOLDER` with transformers' own classes. A repository's code is never run."""

import inspect
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from malcom.data.locations import check_inside, resolve
from malcom.data.preprocessing import INTERPOLATIONS
from malcom.networks.loaded import LoadedModel, distinct_names
from malcom.networks.processors import measured_colours, same_preprocessing
from malcom.support.errors import MalcomError

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
_SETTINGS_FILES = ["config.json", "preprocessor_config.json", "processor_config.json"]
# In order of preference. The second kind is read with `weights_only=True`.
_WEIGHTS_FILES = (
    ["model.safetensors", "model.safetensors.index.json", "model-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"],
)
# Models of images and text, of which only the image encoder is loaded.
_IMAGE_ENCODERS = {"clip": "CLIPVisionModelWithProjection", "siglip": "SiglipVisionModel"}
# With these, transformers would load other files or libraries.
_FOREIGN_SETTINGS = ("quantization_config", "transformers_weights")


def load(name: str, folder: Path, revision: str | None, confine: Path | None) -> LoadedModel:
    """Load a model that takes images.

    Args:
        name: a folder written by `save_pretrained`, or else a name on the Hub.
        folder: where a relative folder starts from.
        revision: the commit to take from the Hub; None takes the newest.
        confine: a folder outside of which nothing may be read.

    Returns:
        The model with its class names, its preprocessing and, from the Hub, its revision.
    """
    if find_spec("transformers") is None:
        raise MalcomError(f"hf:{name} needs the transformers package: pip install transformers")
    path = resolve(name, folder)
    check_inside(path, confine, f"hf:{name}")
    is_local = revision is None and os.path.isdir(path)  # noqa: PTH112 (pathlib raises on an overlong name)
    if not is_local and not _HUB_NAME.fullmatch(name):
        raise MalcomError(f"hf:{name} is neither a folder ({path}) nor a name like hf:facebook/dinov2-small.")
    if revision is not None and not re.fullmatch("[0-9a-f]{40}", revision):
        raise MalcomError(f"The revision of hf:{name} must be a commit's 40 hex digits, not {revision!r}.")
    try:
        with _quiet():
            if is_local:
                _check_files(path, confine)
                return _from_folder(name, path, None)
            path = _fetch(name, revision)
            return _from_folder(name, path, path.name)
    except MalcomError:
        raise
    except Exception as error:  # transformers raises many kinds on a file that it cannot read.
        cause = str(error).strip().partition("\n")[0]
        raise MalcomError(f"hf:{name} cannot be loaded ({type(error).__name__}: {cause}).") from error


def _fetch(name: str, revision: str | None) -> Path:
    """The cache's folder for a commit. Without a connection, it is the one fetched last."""
    import huggingface_hub

    def download(files: list[str], revision: str | None, offline: bool = False) -> Path:
        options: dict[str, Any] = {"revision": revision, "allow_patterns": files, "local_files_only": offline}
        return Path(huggingface_hub.snapshot_download(name, **options))

    with suppress(OSError):
        if revision and _has_weights(path := download(_SETTINGS_FILES, revision, offline=True)):
            return path
    try:
        path = download(_SETTINGS_FILES, revision)
        _model_class(name, path)  # Before the weights: a language model's may fill the disk.
        for files in _WEIGHTS_FILES:
            if not _has_weights(path):
                download(files, path.name)
    except MalcomError:
        raise
    except Exception as error:  # The Hub's client and its HTTP client have errors of their own.
        if advice := access_advice(error):
            raise MalcomError(f"hf:{name} {advice}") from error
        raise MalcomError(
            f"hf:{name} is no folder here, is not in the cache in full, and could not be fetched from the "
            f"Hugging Face Hub ({type(error).__name__}). Check the name and the connection."
        ) from error
    return path


def _has_weights(path: Path) -> bool:
    """Whether all the weights are in the folder. An interrupted download leaves an index and some shards."""
    for single, index, _ in _WEIGHTS_FILES:
        if (path / single).is_file():
            return True
        if (path / index).is_file():
            return all((path / shard).is_file() for shard in _shards(path / index))
    return False


def _shards(index: Path) -> set[str]:
    return set(json.loads(index.read_bytes())["weight_map"].values())


def access_advice(error: BaseException | None) -> str | None:
    """Return the rest of a sentence about a model, if `error` comes from the Hub's refusing access to it."""
    while error is not None:
        kinds = {kind.__name__ for kind in type(error).mro()}  # By name: the Hub's client is optional.
        if "GatedRepoError" in kinds:
            return "is gated. Accept its terms on its page at huggingface.co, and log in: hf auth login"
        if "RepositoryNotFoundError" in kinds:
            return "is not on the Hugging Face Hub, or is private. Check the name, or log in: hf auth login"
        error = error.__cause__
    return None


def _check_files(path: Path, confine: Path | None) -> None:
    """Keep transformers inside `confine`: it follows links, an index's names and an adapter's base."""
    if (path / "adapter_config.json").exists():
        raise MalcomError(f"{path} holds an adapter. Save the merged model: model.merge_and_unload()")
    for file in path.iterdir():
        check_inside(file, confine)
        if confine and file.name.endswith(".index.json"):
            for shard in _shards(file):
                check_inside(path / shard, confine)


def _model_class(name: str, path: Path) -> tuple[Any, Any]:
    """One of transformers' own classes, and its configuration."""
    import transformers

    if not (path / "config.json").is_file():
        raise MalcomError(f"hf:{name} has no config.json. Save the model with model.save_pretrained(FOLDER).")
    stated = json.loads((path / "config.json").read_bytes())
    kind = stated.get("model_type")
    if "pretrained_cfg" in stated or kind in ("timm_wrapper", "timm_backbone"):
        raise MalcomError(f"hf:{name} is a timm model. Name it like timm:{name.rpartition('/')[2]}.")
    if kind not in transformers.CONFIG_MAPPING:
        raise MalcomError(
            f"hf:{name} is of a kind ({kind}) that transformers {transformers.__version__} does not have, "
            "and the code in a repository is never run. Upgrade transformers, or build the model yourself: "
            'architecture = "net.py:build"'
        )
    _check_parts(name, stated)
    config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False, local_files_only=True)
    saved_as = (config.architectures or [""])[0]
    model_class = None
    if re.search("ForImageClassification|VisionModel(WithProjection)?$", saved_as):
        model_class = getattr(transformers, saved_as, None)
    elif kind in _IMAGE_ENCODERS:
        model_class = getattr(transformers, _IMAGE_ENCODERS[kind])
        config.vision_config.projection_dim = getattr(config, "projection_dim", None)
        config = config.vision_config
    elif type(config) in transformers.MODEL_MAPPING:
        model_class = transformers.MODEL_MAPPING[type(config)]
    if getattr(model_class, "main_input_name", None) != "pixel_values":
        model_class = getattr(transformers, saved_as, None)  # It may take images beside text.
        if "pixel_values" not in inspect.signature(getattr(model_class, "forward", lambda: None)).parameters:
            raise MalcomError(f"hf:{name} is a {saved_as or kind}, which takes no images.")
    return model_class, config


def _check_parts(name: str, stated: dict[str, Any]) -> None:
    """Refuse a configuration, or one inside it, that would make transformers fetch or load something else."""
    if foreign := [key for key in _FOREIGN_SETTINGS if stated.get(key)]:
        raise MalcomError(f"hf:{name} sets {foreign[0]} in its config.json, which is not supported.")
    for key in ("backbone", "architecture"):
        if isinstance(part := stated.get(key), str) and not stated.get("backbone_config"):
            if find_spec("timm") is None:
                raise MalcomError(f"hf:{name} needs the timm package for its {key}: pip install timm")
            import timm

            if part not in (*timm.list_models(), *timm.list_pretrained()):
                raise MalcomError(
                    f"hf:{name} takes its {key} from elsewhere ({part}). Load it in Python and save it "
                    "whole: model.save_pretrained(FOLDER)"
                )
    for inner in stated.values():
        if isinstance(inner, dict):
            _check_parts(name, inner)


def _from_folder(name: str, path: Path, revision: str | None) -> LoadedModel:
    model_class, config = _model_class(name, path)
    model, report = model_class.from_pretrained(
        path,
        config=config,
        # Stated, since config.json could name a kernel to download and run.
        attn_implementation="sdpa" if model_class._supports_sdpa and not config.sub_configs else "eager",
        trust_remote_code=False,
        weights_only=True,
        local_files_only=True,
        output_loading_info=True,
    )
    missing = sorted(report["missing_keys"])
    if hasattr(getattr(model, "pooler", None), "dense"):
        # A ViT's embedding is its class token. The layer after it is seldom trained, or even saved.
        model.pooler, missing = None, [key for key in missing if not key.startswith("pooler.")]
    if missing := [key for key in missing if not key.endswith(("mask_token", "num_batches_tracked"))]:
        raise MalcomError(f"hf:{name} lacks {len(missing)} of its tensors (first: {missing[0]}).")
    if getattr(config, "backbone_config", None):
        vars(model)["has_own_output"] = False  # It gives boxes or masks.
    if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        model.register_forward_pre_hook(_allow_any_size, with_kwargs=True)
    classes = _classes(config) if "ForImageClassification" in model_class.__name__ else None
    preprocessing = _preprocessing(path, config)
    cannot_resize = "mean" in preprocessing and "size" not in preprocessing
    why = f"The resizing of hf:{name}'s image processor cannot be repeated here. " if cannot_resize else ""
    return LoadedModel(model.float().eval(), classes, preprocessing, revision, why_no_preprocessing=why)


def _allow_any_size(model: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    return args, {"interpolate_pos_encoding": True} | kwargs


def _classes(config: Any) -> list[str] | None:
    names = [str(name) for _, name in sorted(config.id2label.items())]
    if len(names) < 2 or names[0] == "LABEL_0":
        return None
    is_imagenet = len(names) >= 1000  # Its names are lists of synonyms: "tench, Tinca tinca".
    return distinct_names(name.split(",")[0] if is_imagenet else name for name in names)


def _preprocessing(path: Path, config: Any) -> dict[str, Any]:
    """The settings that give the image processor's own pixels. They lack `size` if no framing does."""
    from transformers import AutoImageProcessor

    size = {"size": config.image_size} if getattr(config, "image_size", None) else {}
    if not any((path / file).is_file() for file in _SETTINGS_FILES[1:]):
        return size
    processor = AutoImageProcessor.from_pretrained(path, trust_remote_code=False, local_files_only=True)

    def transform(picture: Image.Image) -> Tensor:
        picture = picture.convert("L") if getattr(config, "num_channels", 3) == 1 else picture
        # A video model's processor adds an axis of frames.
        return processor(picture, return_tensors="pt")["pixel_values"].flatten(0, -4)[0].float()

    names = {int(resample): key for key, resample in INTERPOLATIONS.items()}
    stated = {"interpolation": names.get(getattr(processor, "resample", -1), "bilinear")}
    if not getattr(processor, "do_resize", None):
        return size | stated | measured_colours(transform)
    return same_preprocessing(transform, stated) or stated | measured_colours(transform)


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers reports unused tensors, such as a text encoder's; what is missing is checked here."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
