"""Seeded random calls that both `torch.nn.functional` and `poolwright.torch` take."""

import random
from typing import NamedTuple

import torch

KINDS = (
    *("max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool"),
    *("max_unpool", "unfold", "fold"),
)


class Call(NamedTuple):
    name: str
    x: torch.Tensor
    arguments: tuple
    options: dict

    def __call__(self, library, x):
        moved = [a.to(x.device) if torch.is_tensor(a) else a for a in self.arguments]
        return getattr(library, self.name)(x, *moved, **self.options)

    def __repr__(self):
        shown = [a for a in self.arguments if not torch.is_tensor(a)]
        return f"{self.name}({tuple(self.x.shape)}, {self.x.stride()}, {shown}, {self.options})"


def cells(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def outcome(function, x):
    """The result, and the gradient of the input."""
    x = x.detach().requires_grad_()
    y = function(x)
    y = y[0] if isinstance(y, tuple) else y
    return y, *torch.autograd.grad(y.square().sum(), x)


def draw(kind, seed):
    rng = random.Random(f"{kind} {seed}")
    rank = 2 if "fold" in kind else rng.choice([1, 2, 2, 3])
    kernel = [rng.choice([1, 2, 2, 3, 3, 4, 7][: 9 - 2 * rank + 2]) for _ in range(rank)]
    stride = [rng.choice([k, k, 1, 2, 3]) for k in kernel]
    padding = [rng.randint(0, k // 2) for k in kernel]
    dilation = [rng.choice([1, 1, 1, 2]) for _ in kernel]
    sizes = [2 * k + rng.randint(0, 5) for k in kernel]
    sizes[-1] += rng.choice([0, 0, 20, 150 // rank**2])
    leading = [rng.randint(1, 2), rng.choice([1, 3, 8, 21, 70 // rank])][rng.random() < 0.2 :]
    x = cells(*leading, *sizes, seed=seed)
    if len(leading) == 2 and rng.random() < 0.5:
        x = channels_last(x)
    window = {"stride": stride, "padding": padding}
    ceil = {"ceil_mode": rng.random() < 0.4}
    indices = {"return_indices": rng.random() < 0.3}
    name, functional = f"{kind}{rank}d", torch.nn.functional
    if kind == "max_pool":
        return Call(name, x, (kernel,), window | ceil | indices | {"dilation": dilation})
    if kind == "avg_pool":
        divisor = {"divisor_override": rng.choice([None, None, 5, -2])} if rank > 1 else {}
        counting = {"count_include_pad": rng.random() < 0.5}
        return Call(name, x, (kernel,), window | ceil | divisor | counting)
    if kind == "lp_pool":
        p = rng.choice([1, 2, 2, 4, 3, 1.5, -2, 6])
        arguments = (p, kernel[0] if rank == 1 else kernel, stride)
        return Call(name, x if p in (2, 4, 6) else x.abs() + 0.1, arguments, ceil)
    if kind.startswith("adaptive"):
        size = [rng.choice([1, 2, 3, 7, n // 2, n + 2]) for n in sizes]
        return Call(name, x, (size,), indices if "max" in kind else {})
    if kind == "max_unpool":
        pool = getattr(functional, f"max_pool{rank}d")
        values, found = pool(x, kernel, **window, return_indices=True)
        return Call(name, values, (found, kernel), window | {"output_size": sizes})
    window["dilation"] = dilation
    if kind == "unfold":
        return Call(kind, x, (kernel,), window)
    columns = cells(*functional.unfold(x, kernel, **window).shape, seed=seed)
    return Call(kind, columns, (sizes, kernel), window)
