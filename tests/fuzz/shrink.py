"""Makes a failing case smaller while it still fails."""

import dataclasses

from tests.support.cases import Case

MOST_TRIALS = 60


def shrink(case, failure, worker):
    """The smallest case found that fails in the same way, and its failure."""
    trials = 0
    while True:
        for simpler in _simpler(case):
            trials += 1
            if trials > MOST_TRIALS:
                return case, failure
            outcome = worker.run(simpler).failure
            if outcome and outcome.partition(":")[0] == failure.partition(":")[0]:
                case, failure = simpler, outcome
                break
        else:
            return case, failure


def _simpler(case):
    for field in dataclasses.fields(Case):
        if field.default not in (dataclasses.MISSING, getattr(case, field.name)):
            yield dataclasses.replace(case, **{field.name: field.default})
    for axis, size in enumerate(case.shape):
        if size > 1 and "groups" not in case.options:
            shape = [*case.shape[:axis], (size + 1) // 2, *case.shape[axis + 1 :]]
            yield dataclasses.replace(case, shape=shape)
    for key in sorted(set(case.options) - {"layout", "quant", "return_indices"}):
        yield dataclasses.replace(case, options={k: v for k, v in case.options.items() if k != key})
