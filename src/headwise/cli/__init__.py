"""The `headwise` command: runs a subcommand and turns its failure into an exit status."""

import atexit
import gc
import io
import os
import sys

from headwise.console import printable
from headwise.errors import GuardError, InputError


def main() -> None:
    gc.set_threshold(50_000, 20, 20)  # by default, a fifth of importing torch goes on collections
    atexit.register(gc.freeze)  # and half a second on those at exit
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a cp936 console has no emoji or Arabic
            stream.reconfigure(errors="backslashreplace")
    from headwise.cli.commands import app

    try:
        app(prog_name="headwise")
    except SystemExit as stop:
        sys.exit(stop.code if stop.code in (None, 0, 2) else 1)  # typer's own for Ctrl-C is 130
    except BrokenPipeError:  # `| head` has read enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, GuardError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
