"""Running a command, and turning whatever happens into output and an exit code."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from ncet_import.cli.arguments import parse
from ncet_import.cli.reports import Exit, Report, describe, is_bad_input, remark, show


def main(argv: Sequence[str] | None = None) -> int:
    """Run `ncet-dsl` with these arguments, by default the process's own. Give the exit code."""
    words = sys.argv[1:] if argv is None else list(argv)
    options = Namespace(json="--json" in words, traceback=False)
    try:
        options = parse(words)
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            # Each command is imported only when it runs, so that --help needs not even NumPy.
            report: Report = import_module(f"ncet_import.cli.{options.command}").run(options)
    except KeyboardInterrupt:
        report = _failure("interrupted", Exit.INTERRUPTED)
    except Exception as error:  # left alone, Python would exit with the code of "violated"
        if options.traceback:
            sys.excepthook(type(error), error, error.__traceback__)
        report = _failure(describe(error), Exit.BAD_INPUT if is_bad_input(error) else Exit.FAILED)
    if text := report.as_json() if options.json else report.text:
        show(text)
    return int(report.code)


def _failure(message: str, code: Exit) -> Report:
    remark(f"error: {message}")
    return Report("", {"status": "error", "error": message}, code)


def _show_warning(shown: set[str], message: Warning | str, *_: object, **__: object) -> None:
    """Each text is shown once, however many instances of a table give it."""
    if str(message) not in shown:
        shown.add(str(message))
        remark(f"warning: {message}")
