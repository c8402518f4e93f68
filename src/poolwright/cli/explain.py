"""Show which kernel a call gets, and why."""

import argparse

from poolwright.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_problem_options(parser)
    parser.add_argument("--target", help="any CPU that LLVM knows, such as cortex-a53")
    parser.add_argument("--assembly", action="store_true", help="print the machine code too")


def run(args: argparse.Namespace) -> int:
    operator, spec = arguments.problem_from(args)
    plan = operator.configure(spec, device=args.device, target=args.target)
    result = plan.task.outputs[0]
    print(plan.explain())
    print(f"{spec.dtype} {spec.shape} -> {result.dtype} {result.shape}")
    print(f"workspace: {plan.workspace_bytes} bytes")
    if args.assembly:
        print(plan.assembly())
    return 0
