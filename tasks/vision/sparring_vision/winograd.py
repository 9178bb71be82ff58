"""3 × 3 convolutions of small feature maps with a quarter of the multiplications (Lavin and Gray, 2016).

A convolution multiplies two polynomials. Evaluated at six points, that is six products for four outputs, or 36 for a
tile of 4 × 4, where the direct way takes 144. torch has no such kernel for a CPU in float32.
"""

from functools import cache

import torch
from torch import Tensor

TILE = 4
POINTS = (0.0, 0.7, -0.7, 1.5, -1.5)  # With infinity. These round less than the usual 0, ±1 and ±2.
SIDES = (4, 8)  # On larger maps, and with fewer channels or images, the transforms cost more than they save.
FEWEST_CHANNELS = 96
FEWEST_IMAGES = 48


def suits(maps: Tensor) -> bool:
    """Only passes for a gradient take this way. The rounding differs, so a model's answers never do."""
    if not maps.is_cpu or not maps.requires_grad or torch.compiler.is_compiling():
        return False
    images, channels, height, width = maps.shape
    in_float32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_small_square = height == width and height in SIDES
    return in_float32 and is_small_square and channels >= FEWEST_CHANNELS and images >= FEWEST_IMAGES


def convolve(maps: Tensor, filters: Tensor) -> Tensor:
    """`conv2d(maps, filters, padding=1)`, for square maps whose side is a multiple of 4."""
    images, inputs, side, _ = maps.shape
    outputs = len(filters)
    tiles = side // TILE
    from_maps, from_filters, to_tiles = _transforms(side)
    points = len(from_filters)

    map_values = from_maps @ maps.permute(2, 3, 0, 1).reshape(side * side, -1)
    filter_values = from_filters @ filters.permute(2, 3, 1, 0).reshape(9, -1)
    products = map_values.view(points, -1, inputs) @ filter_values.view(points, inputs, outputs)
    tiled = (to_tiles @ products.view(points, -1)).view(TILE, TILE, tiles, tiles, images, outputs)
    channels_last = tiled.permute(4, 2, 0, 3, 1, 5).reshape(images, side, side, outputs)
    return channels_last.permute(0, 3, 1, 2)


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points. At infinity that is its last coefficient."""
    finite = torch.vander(torch.tensor(POINTS, dtype=torch.float64, device="cpu"), terms, increasing=True)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64, device="cpu")[-1:]])


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices for a whole map, with its padding and its cutting into tiles; for a filter; and for a tile."""
    interpolation = _evaluation(TILE + 2).inverse().T
    padded = torch.nn.functional.pad(torch.eye(side, dtype=torch.float64, device="cpu"), (0, 0, 1, 1))
    one_axis = torch.stack([interpolation @ padded[start : start + TILE + 2] for start in range(0, side, TILE)], dim=1)
    from_maps = torch.einsum("aip,bjq->abijpq", one_axis, one_axis).reshape(-1, side * side)
    from_filters = torch.kron(_evaluation(3), _evaluation(3))
    to_tiles = torch.kron(_evaluation(TILE), _evaluation(TILE)).T
    return from_maps.float(), from_filters.float(), to_tiles.float().contiguous()
