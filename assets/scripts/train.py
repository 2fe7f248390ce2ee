"""Train the network of a built-in pair on one CPU thread: python -m assets.scripts.train PAIR DATA"""

import argparse
import time
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from assets.scripts.images import ASSETS, SEEN_FASHION, Labelled, read_fashion, read_npz
from malcom.networks.architectures import build


@dataclass(frozen=True)
class Recipe:
    width: int
    sizes: tuple[int, ...]  # The images' size in each epoch: small ones early on save time.
    batch: int
    shift: int  # The largest random shift, in pixels.
    flip: bool = False
    step: float = 0.04  # The filters' first step, as a share of their norm.


# No label smoothing or mixup: both change the confidence that some detectors read.
RECIPES = {
    "fashion": Recipe(width=16, sizes=(28,) * 5, batch=64, shift=0, step=0.03),
    "mnist": Recipe(width=16, sizes=(28,) * 8, batch=64, shift=2),
    "fashion-densenet": Recipe(width=16, sizes=(28,) * 2, batch=64, shift=0, step=0.03),
    "cifar10": Recipe(
        width=16, sizes=(20, 20, 24, 24, 24, 28, 32, 32, 32, 32), batch=100, shift=2, flip=True
    ),
}


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan et al. 2024), for filters that are kept at a fixed norm."""

    def __init__(self, filters: Iterable[Tensor], lr: float) -> None:
        super().__init__(filters, {"lr": lr, "momentum": 0.85})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                assert weight.grad is not None
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(group["momentum"]).add_(weight.grad)
                direction = weight.grad.add(velocity, alpha=group["momentum"]).flatten(1)
                weight.mul_(min(direction.shape) ** 0.5 / weight.norm())
                weight.sub_(orthogonalise(direction).view(weight.shape), alpha=group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by Newton-Schulz steps."""
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def read_data(pair: str, location: Path) -> tuple[Labelled, Labelled]:
    """The training and the test images."""
    if pair.startswith("fashion"):
        return read_fashion(location, "train").only(SEEN_FASHION), read_npz(
            ASSETS / "images/fashion-test.npz"
        )
    return read_npz(location / f"{pair}-train.npz"), read_npz(location / f"{pair}-test.npz")


def to_tensors(data: Labelled, mean: list[float], std: list[float]) -> tuple[Tensor, Tensor]:
    pixels = torch.tensor(data.images).reshape(*data.images.shape[:3], -1)
    images = pixels.float().div_(255).sub_(torch.tensor(mean)).div_(torch.tensor(std))
    return images.permute(0, 3, 1, 2), torch.tensor(data.labels).long()


def augment(images: Tensor, flipped: Tensor, shift: int, size: int) -> Tensor:
    images = torch.where(flipped[:, None, None, None], images.flip(3), images)
    side = images.shape[-1]
    if shift:
        padded = functional.pad(images, (shift,) * 4, mode="reflect")
        corners = torch.randint(2 * shift + 1, (len(images), 2)).tolist()
        images = torch.stack([padded[i, :, y : y + side, x : x + side] for i, (y, x) in enumerate(corners)])
    if size != side:
        images = functional.interpolate(images, size, mode="bilinear")
    return images.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    model.eval()
    predictions = torch.cat([model(batch).argmax(1) for batch in images.split(32)])
    return (predictions == labels).double().mean().item()


def train(model: nn.Module, images: Tensor, labels: Tensor, recipe: Recipe, resume: Path | None) -> None:
    optimizers = [
        Muon([p for p in model.parameters() if p.ndim == 4], recipe.step),
        torch.optim.AdamW([p for p in model.parameters() if p.ndim != 4], 0.01, weight_decay=0.02),
    ]
    first_rates = [optimizer.param_groups[0]["lr"] for optimizer in optimizers]
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *optimizers]
    done = 0
    if resume and resume.exists():
        done, states = torch.load(resume, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    steps = len(images) // recipe.batch
    flipped = torch.rand(len(images)) < 0.5
    model.train()
    for epoch in range(done, len(recipe.sizes)):
        torch.manual_seed(epoch + 1)
        started, correct = time.process_time(), 0
        batches = torch.randperm(len(images))[: steps * recipe.batch].view(steps, -1)
        for step, chosen in enumerate(batches, epoch * steps):
            # Each image is mirrored in every second epoch, which teaches more than mirroring at random.
            mirror = (flipped[chosen] ^ bool(epoch % 2)) & recipe.flip
            logits = model(augment(images[chosen], mirror, recipe.shift, recipe.sizes[epoch]))
            functional.cross_entropy(logits, labels[chosen]).backward()
            correct += int((logits.argmax(1) == labels[chosen]).sum())
            share = min((step + 1) / 30, 1 - step / (steps * len(recipe.sizes)))
            for optimizer, rate in zip(optimizers, first_rates, strict=True):
                optimizer.param_groups[0]["lr"] = rate * share
                optimizer.step()
                optimizer.zero_grad()
        seconds = time.process_time() - started
        print(f"epoch {epoch + 1}: {correct / batches.numel():.1%} right in training, {seconds:.0f} s")
        if resume:
            torch.save((epoch + 1, [part.state_dict() for part in parts]), resume)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", choices=RECIPES)
    parser.add_argument("data", type=Path, help="the folder with the training images; see assets/README.md")
    parser.add_argument("--resume", type=Path, help="a file that keeps the state after each epoch")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    recipe = RECIPES[args.pair]
    settings = tomllib.loads((ASSETS / f"{args.pair}.toml").read_text("utf-8"))["model"]
    mean, std = settings["mean"], settings["std"]
    training, test = read_data(args.pair, args.data)
    model = build(settings["architecture"], channels=len(mean), classes=len(test.classes), width=recipe.width)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    train(model, *to_tensors(training, mean, std), recipe, args.resume)
    save_file({name: t.contiguous() for name, t in model.state_dict().items()}, ASSETS / settings["weights"])
    print(f"{args.pair}: {accuracy(model, *to_tensors(test, mean, std)):.2%} of the test images are right")


if __name__ == "__main__":
    main()
