"""An observation as named fields, each with a value and a hash of its quantized features."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from outrider.errors import make_unknown_name_error
from outrider.specs import ObservationSpec

LEVEL_COUNT = 32  # over the observed range of a feature that is not an integer
_MAX_SCALAR_FIELDS, _SLICE_COUNT = 64, 32  # a longer vector is divided into slices
_REGIONS_PER_SIDE, _MAX_SAMPLES_PER_SIDE = 4, 24


class Field(NamedTuple):
    name: str
    indices: np.ndarray  # of its features, in the flattened part
    category_count: int = 0


class FieldColumns(NamedTuple):
    values: np.ndarray  # float32 [items, fields]: the mean of each field's features
    hashes: np.ndarray  # uint32 [items, fields]


def list_fields(part: ObservationSpec) -> Iterator[Field]:
    indices = np.arange(part.size).reshape(part.shape)
    if part.is_image:
        yield from _list_regions(part, indices)
    elif part.size > _MAX_SCALAR_FIELDS:
        for x in np.array_split(indices.ravel(), _SLICE_COUNT):
            yield Field(f"{part.name}[{x[0]}:{x[-1] + 1}]", x)
    else:
        for index, position in enumerate(np.ndindex(part.shape)):
            suffix = str(list(position)) * (part.size > 1)
            yield Field(part.name + suffix, np.array([index]), sum(part.counts[index : index + 1]))


def _list_regions(part: ObservationSpec, indices: np.ndarray) -> Iterator[Field]:
    height, width, _ = part.image_shape
    image = np.moveaxis(indices, (part.height_axis, part.height_axis + 1), (0, 1))
    stride = -(-max(height, width) // _MAX_SAMPLES_PER_SIDE) if part.kind == "pixels" else 1
    spans = (np.array_split(np.arange(side), _REGIONS_PER_SIDE) for side in (height, width))
    for rows, columns in itertools.product(*spans):
        name = f"{part.name}[{rows[0]}:{rows[-1] + 1}, {columns[0]}:{columns[-1] + 1}]"
        yield Field(name, image[np.ix_(rows[::stride], columns[::stride])].ravel())


def find_field(name: str, valid_names: Sequence[str]) -> int:
    """Punctuation, case and the prefix `observation` are optional: `pos.0` is a valid name."""

    def list_words(text: str) -> list[str]:
        return re.findall(r"\w+", text.strip().lower().removeprefix("observation"))

    if name in valid_names:
        return valid_names.index(name)
    matches = [i for i, x in enumerate(valid_names) if list_words(x) == list_words(name)]
    if len(matches) != 1:
        raise make_unknown_name_error("field", name, valid_names)
    return matches[0]


class FieldEncoder:
    """`batches` are all observations of one part, from which it takes each feature's range."""

    def __init__(self, part: ObservationSpec, batches: Iterable[np.ndarray]) -> None:
        self.fields = list(list_fields(part))
        self._indices = np.concatenate([field.indices for field in self.fields])
        self._sizes = np.array([len(field.indices) for field in self.fields])
        self._starts = np.cumsum(self._sizes) - self._sizes
        low, high, is_integer = zip(
            *((x.min(0), x.max(0), (x == x.round()).all(0)) for x in map(self._select, batches)),
            strict=True,
        )
        self._low, self._high = np.min(low, 0), np.max(high, 0)
        spans = self._high.astype(float) - self._low
        if part.is_image:  # or a nearly constant pixel would count as much as an object
            spans = spans.max()
        is_exact = np.all(is_integer, 0) & (part.kind != "pixels") & (spans < 2**31)
        self._units = np.where(is_exact | (spans == 0), 1, spans / (LEVEL_COUNT - 1))
        generator = np.random.default_rng(0)
        self._multipliers = generator.integers(2**32, size=len(self._indices), dtype=np.uint32) | 1

    def list_ranges(self) -> list[tuple[float, float]]:
        """The minimum and maximum over each field's features."""
        lows = np.minimum.reduceat(self._low, self._starts).tolist()
        return list(zip(lows, np.maximum.reduceat(self._high, self._starts).tolist(), strict=True))

    def encode(self, batch: np.ndarray) -> FieldColumns:
        features = self._select(batch)
        units = self._units.astype(np.float32)
        levels = np.rint(features / units - self._low / units).astype(np.uint32)
        hashes = np.add.reduceat(levels * self._multipliers, self._starts, 1, np.uint32)
        means = np.add.reduceat(features, self._starts, 1) / self._sizes.astype(np.float32)
        return FieldColumns(means, hashes)

    def _select(self, batch: np.ndarray) -> np.ndarray:
        return batch.reshape(len(batch), -1).take(self._indices, 1).astype(np.float32)
