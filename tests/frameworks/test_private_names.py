"""PyTorch may drop any of its private names."""

import ast
import operator
import os
import pickle
import re
import subprocess
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest

import poolwright as pw

torch = pytest.importorskip("torch")


def test_only_one_module_names_them():
    private = re.compile(r"\b(torch|forward_ad|Tensor|tensor|storage)(\.\w+)*\._[a-zA-Z]")
    package, found = Path(pw.__file__).parent, set()
    for path in package.rglob("*.py"):
        code = ast.unparse(ast.parse(path.read_text(encoding="utf-8")))  # without the comments
        if private.search(code) or ("_private(" in code and "import torch" in code):
            found.add(path.relative_to(package).as_posix())
    assert found - {"bench/peers/pytorch.py"} == {"arrays/torch_internals.py"}


def results(place):
    """From every way into the kernels."""
    from torch.fx.experimental.proxy_tensor import make_fx

    import poolwright.torch as ours

    def pool(x):
        return ours.max_pool2d(x, 2) + pw.lp_pool(x, 2, layout="NCHW")

    ours.choice._LEAST_CPU_INPUT = 0

    class Model(torch.nn.MaxPool2d):
        def forward(self, x):
            return torch.nn.functional.max_pool2d(super().forward(x), 2)

    model = ours.convert(torch.nn.Sequential(torch.nn.MaxPool2d(1), Model(1)))
    x = torch.randn(2, 3, 4, 6, generator=torch.Generator().manual_seed(0)).to(place)
    tracked, large = x.clone().requires_grad_(), torch.ones(1, 1, 520, 520, device=place)
    codes = torch.quantize_per_tensor(
        x.cpu().to(memory_format=torch.channels_last), 0.1, 3, torch.qint8
    )
    with torch.autograd.forward_ad.dual_level():
        dual = pool(torch.autograd.forward_ad.make_dual(x, -x))
        tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
    return [
        *(
            pool(x),
            pool(x),
            ours.max_pool2d(torch._efficientzerotensor(x.shape, device=place), 2),
            tangent,
        ),
        *(model(x), model(-x), *torch.autograd.grad(model(tracked).sum(), tracked)),
        *torch.autograd.grad(pool(tracked).sum(), tracked),
        *[ours.avg_pool2d(large * n, 1) for n in (1, 2)],
        *(ours.avg_pool2d(codes, 2).int_repr(), pw.mode_pool(x, 2, layout="NCHW")),
        torch.vmap(torch.func.grad(lambda t: (pool(t) * pool(x)).sum()))(torch.stack([x, -x])),
        *(make_fx(pool)(x)(-x), torch.jit.trace(pool, x, check_trace=False)(-x)),
    ]


def results_without(names, place):
    """They are hidden only from poolwright, since PyTorch itself still needs them."""
    attrgetter, hidden = operator.attrgetter, []

    def getter(path, *more):
        if path not in names:
            return attrgetter(path, *more)
        hidden.append(path)
        return attrgetter("dropped_in_this_release")

    with mock.patch.object(operator, "attrgetter", getter):
        from poolwright.arrays.torch_internals import PRIVATE_NAMES
    assert hidden == names
    return PRIVATE_NAMES, [(y.tolist(), y.stride()) for y in results(place)]


def in_a_child(function, *arguments):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writer, "wb") as pipe:
                pickle.dump(function(*arguments), pipe)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    assert answer, f"the call failed for {arguments}"
    return pickle.loads(answer)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.unemulated
def test_losing_any_one_changes_no_result(place):
    command = [sys.executable, "-W", "ignore", "-m", __name__, place]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=600)


if __name__ == "__main__":
    from torch.fx.experimental.proxy_tensor import make_fx

    torch.set_num_threads(1)
    # What is slow to load loads once, and not in each child. CUDA would not survive that.
    if sys.argv[1] == "cpu":
        make_fx(lambda t: torch.func.jvp(torch.sin, (t,), (t,)))(torch.ones(1))
    pw.col2im(pw.im2col(pw.lp_pool([[1.0, 2.0]], 1), 1), (1, 2), 1)
    names, expected = in_a_child(results_without, [], sys.argv[1])
    assert len(names) > 10
    # Without this one every call takes the dispatcher, which would hide the loss of others.
    names.remove(alone := "_C._len_torch_dispatch_stack")
    for lost in ([alone], *[names[first::11] for first in range(11)]):
        assert in_a_child(results_without, lost, sys.argv[1])[1] == expected, lost
