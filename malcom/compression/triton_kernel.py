"""LZW lengths on a graphics card. Importing this needs Triton; `gpu` decides whether to use it.

One GPU thread compresses one string in a zeroed trie of its own. xy and yx are separate threads,
which costs no time on a card and needs no copy of a trie; C(x) is read off halfway through xy.
"""

from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl

from malcom.compression.coder import LayerCoder
from malcom.compression.kernel import most_nodes

BLOCK = 32  # one warp
SCRATCH_SHARE = 1 / 8
"""Of the card's free memory. Up to four threads compress at once, and the network needs room too."""

_Constants = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
_uploaded: WeakKeyDictionary[LayerCoder, dict[torch.device, _Constants]] = WeakKeyDictionary()


# Unspecialised, one binary serves every layer, and it is the one that the self-check ran.
@triton.jit(do_not_specialize=["count", "length", "levels", "slots"])
def compress_pairs(pairs, tries, codes, count, length, levels, slots, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Compress `count` strings of 2 * `length` symbols from `levels` values, `BLOCK` in each program.

    `pairs` is uint8 (2 * length, count), and `tries` is zeroed int32 (count, slots). `codes`, int32 (2,
    count), gets the LZW length of each string's first half, and of all of it.
    """
    string = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = string < count
    trie = tries + string.to(tl.int64) * slots  # A large card's scratch has more than 2³¹ slots.
    cursor = pairs + string
    node = tl.load(cursor, mask=live, other=0).to(tl.int32)
    free = tl.zeros((BLOCK,), tl.int32) + levels
    halfway = free
    for position in range(1, 2 * length):
        halfway = tl.where(position == length, free, halfway)
        cursor += count
        symbol = tl.load(cursor, mask=live, other=0).to(tl.int32)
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


def triton_lengths(coder: LayerCoder, maps: torch.Tensor, scratch_bytes: int | None = None) -> torch.Tensor:
    """Compress a layer's maps on their device, without waiting for it.

    Args:
        coder: the layer's quantizers and reference.
        maps: float32 (N, C, H, W).
        scratch_bytes: the memory to take, beside two bytes a cell for the symbols; never less than one
            channel needs. By default a share of what the card has free.

    Returns:
        C(x), C(xy) and C(yx), int32 (3, N, C), on the device.
    """
    device, length = maps.device, coder.order.size
    thresholds, order, references = _constants(coder, device)
    xs = _strings(maps, thresholds, order)
    slots = most_nodes(2 * length, coder.levels) * coder.levels
    total = xs.shape[1]
    # Each x takes two tries of int32, and its symbols are laid out as y, xy and yx, with their parts.
    share = max(1, (scratch_bytes or scratch_size(device)) // (8 * slots + 9 * length))
    lengths = torch.empty((3, total), dtype=torch.int32, device=device)
    with torch.cuda.device_of(maps):
        for first in range(0, total, share):
            x = xs[:, first : first + share]
            count = x.shape[1]
            y = references[:, torch.arange(first, first + count, device=device) % coder.channels]
            codes = _compress(torch.cat([torch.cat([x, y]), torch.cat([y, x])], 1), coder.levels, slots)
            lengths[:2, first : first + count] = codes[:, :count]
            lengths[2, first : first + count] = codes[1, count:]
    return lengths.reshape(3, len(maps), coder.channels)


def scratch_size(device: torch.device) -> int:
    """Return `SCRATCH_SHARE` of the free bytes on `device`, counting those that torch holds unused."""
    if device.type != "cuda":  # Triton's interpreter.
        return 1 << 28
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int((torch.cuda.mem_get_info(device)[0] + unused) * SCRATCH_SHARE)


def _constants(coder: LayerCoder, device: torch.device) -> _Constants:
    """The thresholds, scan order and reference. An upload waits for the card, so it is done once."""
    on_devices = _uploaded.setdefault(coder, {})
    if device not in on_devices:
        arrays = coder.thresholds.T, coder.order, coder.reference.T
        thresholds, order, reference = (torch.tensor(array.copy(), device=device) for array in arrays)
        on_devices[device] = thresholds, order, reference
    return on_devices[device]


def _strings(maps: torch.Tensor, thresholds: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """Symbols, uint8 (L, N * C): strings run down the columns, so a warp reads neighbouring bytes."""
    cells = maps.flatten(2).permute(2, 0, 1)
    symbols = torch.zeros(cells.shape, dtype=torch.uint8, device=maps.device)
    for threshold in thresholds:
        symbols += cells > threshold
    return symbols[order].flatten(1)


def _compress(pairs: torch.Tensor, levels: int, slots: int) -> torch.Tensor:
    length, count = len(pairs) // 2, pairs.shape[1]
    tries = torch.zeros((count, slots), dtype=torch.int32, device=pairs.device)
    codes = torch.empty((2, count), dtype=torch.int32, device=pairs.device)
    launch = compress_pairs[(triton.cdiv(count, BLOCK),)]
    launch(pairs.contiguous(), tries, codes, count, length, levels, slots, BLOCK=BLOCK, num_warps=1)
    return codes
