"""One site's side of the training. The same code runs in one process and under Flower."""

import zlib
from functools import partial

import numpy as np
import torch
from torch import Tensor

from malcom.federated.rules import PROXIMAL_MU, Upload, Weights, fault
from malcom.federated.settings import rates
from malcom.federated.sharing import Blend, step_blends
from malcom.video import heads
from malcom.video.clips import Clips
from malcom.video.model import SiteModel
from malcom.video.settings import Training

CLIPS_OF_A_KIND = 16
BLEND_STEPS = 4
WEIGHT_DECAY = 5e-4


class Site:
    """`memory` is all that a site keeps between rounds: L, W and A as "local", "mix" and "gain"."""

    def __init__(self, name: str, clips: Clips, training: Training) -> None:
        self.name = name
        self.clips = clips
        self.training = training
        self.memory: dict[str, Weights] = {}
        self.normal, self.held_out = clips.split_normal(training.false_alarm_rate, training.seed)
        self.anomalous = np.flatnonzero(clips.anomalous)
        self.centre, self.scale = self._standardization()

    def train(self, round_number: int, shared: Weights) -> Upload:
        """Blend in the global weights `shared`, train round `round_number`, and return the upload."""
        training = self.training
        blends = self._blends(round_number, shared)
        weights = {name: blend.theta().requires_grad_() for name, blend in blends.items()}
        anchors = blends if training.strategy == "fedprox" and training.sharing != "local" else {}
        optimizer = torch.optim.Adam(
            weights.values(), training.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )
        random = self._generator(round_number, "train")
        count = len(self.normal) + len(self.anomalous)
        losses = []
        for _ in range(max(training.steps, count // (2 * CLIPS_OF_A_KIND))):
            loss = self._batch_loss(weights, random)
            drift = sum((weights[name] - blend.shared).square().sum() for name, blend in anchors.items())
            optimizer.zero_grad()
            (loss + PROXIMAL_MU / 2 * drift).backward()
            optimizer.step()
            losses.append(loss.item())
        trained = _arrays({name: blend.without_gain(weights[name]) for name, blend in blends.items()})
        if fault(trained, shared):  # the server will name it; the next round starts afresh from G
            self.memory = {}
        else:
            self.memory["local"] = trained
        return Upload(trained, count, float(np.mean(losses)))

    def finish(self, shared: Weights) -> SiteModel:
        """Blend in the last global weights `shared`, set the thresholds, and return the model."""
        blends = self._blends(self.training.rounds + 1, shared)
        weights = _arrays({name: blend.theta() for name, blend in blends.items()})
        model = SiteModel(self.name, weights, self.centre, self.scale, {})
        return model.calibrated(self.clips, self.training)

    def _standardization(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and scale that remove a site's scene from its features, so that weights transfer."""
        centre = self.clips.rows[self.clips.snippets(self.normal)].mean(axis=0, dtype=np.float64)
        fitted = self.clips.snippets(np.concatenate([self.normal, self.anomalous]))
        spread = self.clips.rows[fitted].std(axis=0, dtype=np.float64)
        scale = spread + 0.1 * spread.mean(axis=1, keepdims=True)  # nearly dead channels stay quiet
        return centre.astype(np.float32), np.where(scale > 0, scale, 1).astype(np.float32)

    def _blends(self, round_number: int, shared: Weights) -> dict[str, Blend]:
        """Each array's blend, once W and A have taken their steps on a sample of the site's clips."""
        local = self.memory.get("local", shared)
        shared = local if self.training.sharing == "local" else shared
        ones = {name: np.ones_like(array) for name, array in shared.items()}
        parts = local, shared, self.memory.get("mix", ones), self.memory.get("gain", ones)
        blends = {name: Blend(*(torch.tensor(part[name]) for part in parts)) for name in sorted(shared)}
        eta, mu = rates(self.training.sharing, self.training.eta, self.training.mu)
        loss_at = partial(self._batch_loss, random=self._generator(round_number, "blend"))
        for _ in range(BLEND_STEPS if "local" in self.memory and (eta or mu) else 0):
            blends, _ = step_blends(blends, loss_at, eta, mu)
        self.memory["mix"] = _arrays({name: blend.mix for name, blend in blends.items()})
        self.memory["gain"] = _arrays({name: blend.gain for name, blend in blends.items()})
        return blends

    def _batch_loss(self, weights: heads.Tensors, random: torch.Generator) -> Tensor:
        """The loss on as many normal as anomalous clips, however rare either kind is."""
        kinds = [kind for kind in (self.normal, self.anomalous) if len(kind)]
        size = min(CLIPS_OF_A_KIND, max(map(len, kinds)))
        batch = np.concatenate(
            [kind[np.resize(torch.randperm(len(kind), generator=random).numpy(), size)] for kind in kinds]
        )
        rows = (self.clips.rows[self.clips.snippets(batch)] - self.centre) / self.scale
        outputs = heads.predict(weights, torch.from_numpy(rows), dropout=random)
        lengths = np.diff(self.clips.bounds[batch])[:, 0].tolist()
        return heads.loss(outputs, lengths, torch.from_numpy(self.clips.anomalous[batch]))

    def _generator(self, round_number: int, purpose: str) -> torch.Generator:
        """A generator seeded by site, round and purpose, so that any process can run any round."""
        label = f"{self.training.seed} {self.name} {round_number} {purpose}"
        return torch.Generator().manual_seed(zlib.crc32(label.encode(errors="replace")))


def _arrays(tensors: heads.Tensors) -> Weights:
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}
