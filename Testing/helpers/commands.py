"""The command line, run in the test's process."""

from energyseg.cli import main


def run_command(line):
    """Return the exit status of `energyseg LINE`."""
    return main(line.split())
