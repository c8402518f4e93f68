"""Parts of a patch matrix that can be written on their own."""

import math
from dataclasses import dataclass, field, replace

from poolwright.core.arguments import integer, refusal
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.work import MOST_PARTS, Window


@dataclass(frozen=True)
class PatchWindow(Window):
    """Patches `start` to `stop` - 1, counted through the batch. `result[part.index]` holds them.

    `split` cuts between images if there are enough of them, else between rows of windows, and
    so on. So each part is one slice of the result, and reads one slice of the image.
    """

    patches: Patches = field(repr=False)

    @classmethod
    def whole(cls, patches: Patches) -> "PatchWindow":
        return cls(0, math.prod(patches.counts(patches.batch + patches.pooled)), patches)

    @property
    def index(self) -> tuple[slice, ...]:
        """One slice for each axis of the result."""
        patches, box = self.patches, self.box
        leading = [
            slice(box[a].start, box[a].stop) if a in box else slice(None) for a in patches.leading
        ]
        first = self.start % math.prod(patches.counts(patches.pooled))
        windows = slice(first, first + math.prod(len(box[axis]) for axis in patches.pooled))
        return (*leading, *((slice(None), windows) if patches.columns else (windows, slice(None))))

    @property
    def box(self) -> dict[int, range]:
        """The part's windows along each axis of the image but the channels."""
        box, inner = {}, 1
        for axis in reversed(self.patches.batch + self.patches.pooled):
            count = self.patches.windows[axis].count
            box[axis] = range(self.start // inner % count, (self.stop - 1) // inner % count + 1)
            inner *= count
        if not 0 <= self.start < self.stop <= inner or math.prod(map(len, box.values())) != len(
            self
        ):
            raise refusal("window", self, "it is no slice of the result; use plan.window.split")
        return box

    def split(self, parts: int) -> list[Window]:
        parts = min(integer("parts", parts, 1, MOST_PARTS), len(self))
        if parts == 1:
            return [self]
        box = self.box
        lengths = [len(box[axis]) for axis in self.patches.batch + self.patches.pooled]
        items = next(length for length in lengths if length > 1)
        each, pieces = len(self) // items, []
        # With fewer items than parts, each item is split again.
        shares = Window(0, parts).split(items)
        for some, share in zip(Window(0, items).split(parts), shares, strict=True):
            start, stop = (self.start + edge * each for edge in (some.start, some.stop))
            pieces += replace(self, start=start, stop=stop).split(len(share))
        return pieces
