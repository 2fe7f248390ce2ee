"""A user's own files: a small checkpoint, and digits in class folders."""

import shutil

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from malcom.support.paths import assets_folder


def write_digits(folder, source, count):
    with np.load(assets_folder() / "images" / f"{source}.npz") as arrays:
        images, labels = arrays["images"][:count], arrays["labels"][:count]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / str(label) / f"{number:03}.png")
    return folder


def write_own_files(home):
    """best.pt, digits/ (160), held/ (60), a zip of each, and pictures/ to try, of which one is cut off."""
    weights = load_file(assets_folder() / "weights" / "mnist.safetensors")
    torch.save({"state_dict": {f"module.{key}": value for key, value in weights.items()}}, home / "best.pt")
    for name, source, count in (("digits", "mnist-train", 160), ("held", "mnist-test", 60)):
        shutil.make_archive(home / name, "zip", write_digits(home / name, source, count))
    pictures = home / "pictures"
    pictures.mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    Image.fromarray(noise).save(pictures / "=a _noise_ [b] &amp;.jpg")
    shutil.copy(sorted((home / "held" / "1").iterdir())[0], pictures / "één.png")
    (pictures / "cut.jpg").write_bytes((pictures / "=a _noise_ [b] &amp;.jpg").read_bytes()[:900])
    return home


def uploaded(*paths):
    """As a browser sends them: files by name, and a folder's files under the folder's name."""
    return [
        (file.relative_to(path.parent).as_posix(), file.read_bytes())
        for path in paths
        for file in (sorted(path.rglob("*.*")) if path.is_dir() else [path])
    ]
