"""Images through a pretrained encoder, whole and in their own proportions."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from common.data.dataset import Dataset, Table
from common.errors import SiteError
from common.modalities.embedding import Embedder
from common.modalities.image.pictures import Picture, as_seen, digests_of, pages_of
from common.modalities.pretrained import config_of, fastest_dtype, load_model
from common.modalities.schema import Schema
from common.record import Array

PAGES = 8  # of a file that has more
LONGEST = 8  # times an image's shorter side, beyond which it is squeezed
LAYERS_TRACED = 1  # for a heat map. More are hardly truer to the model, and cost thrice as much.
IMAGES_AT_ONCE = 256
PIXELS_AT_ONCE = {"cpu": 16 * 140**2, "cuda": 256 * 140**2}

_HOOKED = threading.Lock()  # the labelling page shares its site's model


class _Pass(NamedTuple):
    vectors: Tensor  # [images, width]
    tokens: Tensor  # [images, tokens, depth], of a late layer; the last ones are the patches
    grid: tuple[int, ...]

    def heat(self, slopes: Tensor, side: int) -> Tensor:
        """Gradient times activation, from the image's mean patch: [images, side * side]."""
        score = (self.vectors * slopes.to(self.vectors.device)).sum()
        [gradient] = torch.autograd.grad(score, self.tokens)
        count = math.prod(self.grid)
        patches, gradient = (each[:, -count:].float() for each in (self.tokens.detach(), gradient))
        heat = (gradient * (patches - patches.mean(1, keepdim=True))).sum(2).view(-1, 1, *self.grid)
        return interpolate(heat, side, mode="bilinear").flatten(1) * (count / side**2)


def _class_token_only(block: torch.nn.Module) -> AbstractContextManager[object]:
    """Nothing reads the last block's patches, so its perceptron can pass them over."""
    if not isinstance(perceptron := getattr(block, "mlp", None), torch.nn.Module):
        return nullcontext()
    return perceptron.register_forward_pre_hook(lambda _, given: (given[0][:, :1], *given[1:]))


class ImageEmbedder(Embedder):
    """A vector is a vision transformer's class token after its last layer and after three
    quarters of them, and its mean patch after about half. Scans are so unlike the photographs that
    it has learned from, that the earlier layers add five points. Of a convolutional network, it is
    the mean of the last map."""

    noun = "images"

    @property
    def width(self) -> int:
        if "num_channels" not in self._config:
            raise SiteError("no-encoder", f"The encoder '{self.name}' does not read images.")
        if self._is_transformer:
            return 3 * int(self._config["hidden_size"])
        return self._of_pixels(torch.zeros(1, 64, 64, 3)).vectors.shape[1]

    def basis(self, schema: Schema) -> str:
        assert schema.image
        return f"{schema.image.encoder_side} {schema.image.levels}"

    def keys(self, table: Table) -> list[int]:
        known = table.digests if isinstance(table, Dataset) else None
        return list(map(int, digests_of(table["image"]) if known is None else known))

    def embed(self, table: Table, rows: list[int], schema: Schema) -> Iterator[tuple[int, Array]]:
        pictures = table["image"].to_numpy()
        for some in batched(rows, IMAGES_AT_ONCE, strict=False):
            vectors, _ = self.traced(list(pictures[list(some)]), schema, tracing=False)
            yield from zip(some, vectors, strict=True)

    def traced(
        self, pictures: list[Picture], schema: Schema, *, tracing: bool = True
    ) -> tuple[Array, Callable[[Tensor], Tensor]]:
        """The mean vector of each picture's pages, and a function from a score's slopes in those
        vectors to what each patch of a first page does to that score, [pictures, patches]."""
        by_size = defaultdict[tuple[int, ...], list[tuple[int, int, Array]]](list)
        with ThreadPoolExecutor(torch.get_num_threads()) as decoders:
            for row, pages in enumerate(decoders.map(lambda p: self._pages(p, schema), pictures)):
                for number, page in enumerate(pages):
                    by_size[page.shape].append((row, number, page))
        sums, counts = torch.zeros(len(pictures), self.width), torch.zeros(len(pictures), 1)
        traces = []
        for (height, width, _), alike in by_size.items():
            count = max(PIXELS_AT_ONCE[self.device.type] // (height * width), 1)
            for is_first in True, False:
                own = [(row, page) for row, number, page in alike if (number == 0) == is_first]
                for batch in batched(own, count, strict=False):
                    rows, pixels = (
                        torch.tensor(np.array(each)) for each in zip(*batch, strict=True)
                    )
                    found = self._of_pixels(pixels, tracing=tracing and is_first)
                    sums.index_add_(0, rows, found.vectors.detach().cpu())
                    counts.index_add_(0, rows, torch.ones(len(rows), 1))
                    traces += [(rows, found)] * (tracing and is_first)

        def locate(slopes: Tensor) -> Tensor:
            side = schema.features.grid or 0
            heat = torch.empty(len(pictures), side**2)
            for rows, found in traces:
                heat[rows] = found.heat(slopes[rows] / counts[rows], side).cpu()
            return heat

        return (sums / counts).half().numpy(), locate

    def _pages(self, picture: Picture, schema: Schema) -> list[Array]:
        """Each in whole patches, of about the area of a square of the study's side."""
        assert schema.image
        side, patch = schema.image.encoder_side, int(self._config.get("patch_size") or 16)
        pages = []
        for page in pages_of(picture, schema.image, PAGES, 2 * side):
            seen = as_seen(page, "L" if schema.image.channels == 1 else "RGB")
            stretch = math.sqrt(min(max(seen.width / seen.height, 1 / LONGEST), LONGEST))
            across, down = (max(round(side * by / patch), 1) for by in (stretch, 1 / stretch))
            scaled = seen.resize((across * patch, down * patch), Image.Resampling.BICUBIC, None, 3)
            pages.append(np.atleast_3d(np.asarray(scaled)))
        return pages

    def _of_pixels(self, pixels: Tensor, *, tracing: bool = False) -> _Pass:
        """From bytes [images, height, width, channels]."""
        mean, spread = (
            torch.tensor(self._scaling.get(name, 0.5), device=self.device)
            for name in ("image_mean", "image_std")
        )
        inputs = (pixels.to(self.device).expand(-1, -1, -1, 3) / 255 - mean) / spread
        inputs = inputs.permute(0, 3, 1, 2).to(dtype := fastest_dtype(self.device))
        model = load_model(self.files, self.device, dtype)
        if not self._is_transformer:
            last = model(inputs).last_hidden_state.float()
            tokens = last.flatten(2).mT.requires_grad_(tracing)
            return _Pass(tokens.mean(1), tokens, last.shape[2:])
        depth, patch = self._config["num_hidden_layers"], self._config["patch_size"]
        grid, tapped = (pixels.shape[1] // patch, pixels.shape[2] // patch), list[Tensor]()
        blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
        with (
            _HOOKED,
            blocks[max(depth - LAYERS_TRACED, 0)].register_forward_pre_hook(
                lambda _, given: tapped.append(given[0].requires_grad_(tracing))
            ),
            _class_token_only(blocks[-1]),
        ):
            found = model(inputs, output_hidden_states=True, interpolate_pos_encoding=True)
        last, late, middle = (
            model.layernorm(found.hidden_states[layer]).float()
            for layer in (depth, depth * 3 // 4, depth * 7 // 12)
        )
        parts = [last[:, 0], late[:, 0], middle[:, -math.prod(grid) :].mean(1)]
        return _Pass(torch.cat(parts, 1), tapped[0], grid)

    @cached_property
    def _config(self) -> dict[str, Any]:
        return config_of(self.files, "config.json")

    @cached_property
    def _scaling(self) -> dict[str, Any]:
        return config_of(self.files, "preprocessor_config.json")

    @property
    def _is_transformer(self) -> bool:
        return "num_hidden_layers" in self._config
