"""LZW lengths on a graphics card. Importing this needs Triton; `gpu` decides whether to use it.

One GPU thread compresses one string in a zeroed trie of its own. xy and yx are separate threads,
which costs no time on a card and needs no copy of a trie; C(x) is read off halfway through xy.
"""

import numpy as np
import torch
import triton
import triton.language as tl

from malcom.compression.coder import LayerCoder
from malcom.compression.kernel import most_nodes

BLOCK = 32  # one warp
SCRATCH_BYTES = 256 << 20


# Unspecialised, one binary serves every layer, and it is the one that the self-check ran.
@triton.jit(do_not_specialize=["count", "length", "levels", "slots"])
def compress_pairs(pairs, tries, codes, count, length, levels, slots, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """`pairs` is uint8 (2 * length, count); `tries` int32 (count, slots); `codes` int32 (2, count).

    `codes` gets the LZW length of each string's first half, and of all of it.
    """
    string = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = string < count
    trie = tries + string * slots
    node = tl.load(pairs + string, mask=live, other=0).to(tl.int32)
    free = tl.zeros((BLOCK,), tl.int32) + levels
    halfway = free
    for position in range(1, 2 * length):
        halfway = tl.where(position == length, free, halfway)
        symbol = tl.load(pairs + position * count + string, mask=live, other=0).to(tl.int32)
        slot = trie + node * levels + symbol
        found = tl.load(slot, mask=live, other=0)
        is_new = found == 0
        tl.store(slot, free, mask=live & is_new)
        # Triton does not promise that one thread does both a string's store and its next load.
        tl.debug_barrier()
        node = tl.where(is_new, symbol, found)
        free += is_new.to(tl.int32)
    tl.store(codes + string, halfway - levels + 1, mask=live)
    tl.store(codes + count + string, free - levels + 1, mask=live)


def triton_lengths(coder: LayerCoder, maps: torch.Tensor, scratch_bytes: int = SCRATCH_BYTES) -> np.ndarray:
    """C(x), C(xy) and C(yx), int32 (3, N, C), of float32 maps (N, C, H, W), which stay where they are.

    Beside two bytes a cell for the symbols, it takes `scratch_bytes`, or what one channel needs.
    """
    device, length = maps.device, coder.order.size
    xs = _strings(coder, maps)
    references = torch.tensor(coder.reference.T.copy(), device=device)
    slots = most_nodes(2 * length, coder.levels) * coder.levels
    total = xs.shape[1]
    # Each x takes two tries of int32, and its symbols are laid out as y, xy and yx, with their parts.
    share = max(1, scratch_bytes // (8 * slots + 9 * length))
    lengths = torch.empty((3, total), dtype=torch.int32, device=device)
    with torch.cuda.device_of(maps):
        for first in range(0, total, share):
            x = xs[:, first : first + share]
            count = x.shape[1]
            y = references[:, torch.arange(first, first + count, device=device) % coder.channels]
            codes = _compress(torch.cat([torch.cat([x, y]), torch.cat([y, x])], 1), coder.levels, slots)
            lengths[:2, first : first + count] = codes[:, :count]
            lengths[2, first : first + count] = codes[1, count:]
    return lengths.reshape(3, len(maps), coder.channels).cpu().numpy()


def _strings(coder: LayerCoder, maps: torch.Tensor) -> torch.Tensor:
    """Symbols, uint8 (L, N * C): strings run down the columns, so a warp reads neighbouring bytes."""
    cells = maps.flatten(2).permute(2, 0, 1)
    symbols = torch.zeros(cells.shape, dtype=torch.uint8, device=maps.device)
    for threshold in torch.tensor(coder.thresholds, device=maps.device).T:
        symbols += cells > threshold
    return symbols[torch.tensor(coder.order, device=maps.device)].flatten(1)


def _compress(pairs: torch.Tensor, levels: int, slots: int) -> torch.Tensor:
    length, count = len(pairs) // 2, pairs.shape[1]
    tries = torch.zeros((count, slots), dtype=torch.int32, device=pairs.device)
    codes = torch.empty((2, count), dtype=torch.int32, device=pairs.device)
    launch = compress_pairs[(triton.cdiv(count, BLOCK),)]
    launch(pairs.contiguous(), tries, codes, count, length, levels, slots, BLOCK=BLOCK, num_warps=1)
    return codes
