"""The few operations that differ between dense rows, sparse rows and images."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from scipy import sparse
from torch import Tensor

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

ROOM = 0.4  # the share of a GPU's free memory that a set of rows may take


def csr_tensor(matrix: sparse.csr_array) -> Tensor:
    parts = (matrix.indptr.astype("int64"), matrix.indices.astype("int64"), matrix.data)
    starts, columns, values = map(torch.from_numpy, parts)
    return csr_rows(starts, columns, values.float(), matrix.shape[1])


def scipy_rows(batch: Tensor) -> sparse.csr_array:
    batch = batch.detach().cpu()
    if not batch.is_sparse_csr:
        return sparse.csr_array(batch.numpy())
    parts = batch.values().numpy(), batch.col_indices().numpy(), batch.crow_indices().numpy()
    return sparse.csr_array(parts, shape=tuple(batch.shape))


def csr_rows(starts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    shape = (len(starts) - 1, width)
    return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)


def placed(inputs: Tensor, device: torch.device) -> Tensor:
    """On the device, unless they would crowd it. `take` then brings them over a chunk at a time."""
    size = 12 * len(inputs.values()) if inputs.is_sparse_csr else inputs.nbytes
    fits = device.type != "cuda" or size < ROOM * torch.cuda.mem_get_info(device)[0]
    return inputs.to(device) if fits else inputs


def take(inputs: Tensor, rows: Tensor) -> Tensor:
    """These rows as floats, on the device of `rows`. Sparse rows stay sparse."""
    if inputs.is_sparse_csr:
        return _take_sparse(inputs, rows.to(inputs.device)).to(rows.device)
    chosen = inputs.index_select(0, rows.to(inputs.device)).to(rows.device)
    return chosen / 255 if chosen.dtype == torch.uint8 else chosen.float()


def split_rows(batch: Tensor, size: int) -> Sequence[Tensor]:
    """`len(batch)` is a multiple of `size`."""
    if not batch.is_sparse_csr:
        return list(batch.split(size))
    starts, columns, values = batch.crow_indices(), batch.col_indices(), batch.values()
    return [
        csr_rows(own - first, columns[first:last], values[first:last], batch.shape[1])
        for own, (first, last) in zip(
            starts.unfold(0, size + 1, size), pairwise(starts[::size].tolist()), strict=True
        )
    ]


def _take_sparse(inputs: Tensor, rows: Tensor) -> Tensor:
    old_starts = inputs.crow_indices()
    lengths = old_starts[rows + 1] - old_starts[rows]
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    shifts = torch.repeat_interleave(old_starts[rows] - starts[:-1], lengths)
    entries = torch.arange(len(shifts), device=rows.device) + shifts
    return csr_rows(
        starts, inputs.col_indices()[entries], inputs.values()[entries], inputs.shape[1]
    )


def split_off(batch: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The rows without their last inputs, and those, of which a sparse row stores every one."""
    if not batch.is_sparse_csr:
        return batch[:, :-width], batch[:, -width:]
    starts, columns, values = batch.crow_indices(), batch.col_indices(), batch.values()
    last = starts[1:, None] + torch.arange(-width, 0, device=starts.device)
    starts = starts - width * torch.arange(len(starts), device=starts.device)
    row_of_entry = torch.repeat_interleave(starts.diff())
    first = torch.arange(len(row_of_entry), device=starts.device) + width * row_of_entry
    return csr_rows(starts, columns[first], values[first], batch.shape[1] - width), values[last]


def entries(inputs: Tensor) -> Tensor:
    """The stored values, to be changed in place."""
    return inputs.values() if inputs.is_sparse_csr else inputs


def chunks(inputs: Tensor, rows: Tensor, at_most: int = 2**31) -> tuple[Tensor, ...]:
    """`rows` in pieces whose activations fit the processor's cache."""
    size = max(8, 2**17 // inputs.shape[-1] ** 2) if inputs.dim() == 4 else 2_048
    if inputs.dtype == torch.half:  # vectors, and perhaps pixels
        size = 256
    elif inputs.dim() == 2 and not inputs.is_sparse_csr:  # columns, whose code is much wider
        size = 1_024
    return torch.split(rows, min(at_most, size * (32 if rows.is_cuda else 1)))


def joined(parts: Iterable[Tensor], rows: int) -> Tensor:
    """`torch.cat`, without keeping the parts: each would pin a chunk's worth of the heap."""
    whole, start = torch.empty(0), 0
    for part in parts:
        whole = whole if start else part.new_empty(rows, *part.shape[1:])
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def sample(rows: Tensor, count: int) -> Tensor:
    """Drawn on the CPU, so that the choice does not depend on the device."""
    return rows[torch.randperm(len(rows))[:count].to(rows.device)]
