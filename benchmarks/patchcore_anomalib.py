"""anomalib's side of `benchmarks.patchcore`. It runs in an environment that has anomalib, and not malcom."""

import os
import sys
import time

import numpy as np
import torch

BATCH_SIZE = 8


@torch.no_grad()
def main(backbone: str, coreset: str, given: str, found: str) -> None:
    os.environ["TQDM_DISABLE"] = "1"
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel

    torch.manual_seed(0)
    images = {name: torch.from_numpy(array).split(BATCH_SIZE) for name, array in np.load(given).items()}
    model = PatchcoreModel(["layer2", "layer3"], backbone).train()
    wall, cpu = time.perf_counter(), time.process_time()
    for batch in images["train"]:
        model(batch)
    model.subsample_embedding(float(coreset))
    results = [model.eval()(batch) for batch in images["judged"]]
    np.savez(
        found,
        seconds=[time.perf_counter() - wall, time.process_time() - cpu],
        scores=torch.cat([result.pred_score for result in results]).numpy(),
        maps=torch.cat([result.anomaly_map[:, 0] for result in results]).numpy(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
