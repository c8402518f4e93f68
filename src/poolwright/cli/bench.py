"""Race poolwright, on this machine, against the libraries that are installed."""

import argparse

from poolwright.bench import command, layers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return command.run([layers.suite], args)
