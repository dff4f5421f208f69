"""The commands' arguments and help."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from math import nan
from pathlib import Path
from typing import Any, NoReturn

from ncet_dsl.errors import ArgumentError
from ncet_dsl.version import __version__
from ncet_import.cli.supports import CAPABILITIES

DEFAULT_SECONDS = 60.0

_NETWORK = "an .onnx or .onnx.gz file, an .ncet archive, or a .pt2 file with --trusted"
_BOX = "a VNN-LIB file, or an .npz file with the arrays lower and upper"
_EXIT_CODES = """

exit codes:
  0 holds, 1 violated, 2 bad input, 3 unknown, 4 unexpected failure, 130 interrupted"""


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            **settings, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # else -1e-3 is taken for an option

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}. See {self.prog} --help.")


def parse(words: list[str]) -> Namespace:
    """The options of one command, whose name is `command`."""
    commands = {
        "verify": (_verify, "prove or refute a VNN-LIB property, or a table of instances"),
        "check": (_check, "check a certificate that verify wrote, without any search"),
        "inspect": (_inspect, "list a network's inputs, outputs and layers"),
        "bounds": (_bounds, "bound a network's values over a box of inputs"),
        "export": (_export, "write a network as an archive or as ONNX, or its MILP as MPS or LP"),
        "draw": (_draw, "draw a network as SVG, DOT or Mermaid"),
        "source": (_source, "write a network as typed Python, without its weights"),
        "supports": (_supports, "say what can be verified, as the VNN-LIB standard asks"),
        "demo": (_demo, "write, import, bound, encode and solve two small networks"),
    }
    parser = _Parser(
        prog="ncet-dsl",
        description="Sound bounds, exact MILPs and verification for neural networks.",
        epilog=_examples("verify net.onnx property.vnnlib", "verify --help") + _EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"ncet-dsl {__version__}")
    parser.add_argument(
        "--name", action="version", version="ncet-dsl", help="show the tool's name and exit"
    )
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, purpose) in commands.items():
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        command = choices.add_parser(name, help=purpose, description=sentence)
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
    if words and words[0] in commands:  # only this way may options stand between the files
        return choices.choices[words[0]].parse_intermixed_args(
            words[1:], Namespace(command=words[0])
        )
    return parser.parse_args(words)


def _examples(*lines: str) -> str:
    return "examples:" + "".join(f"\n  ncet-dsl {line}" for line in lines)


def _verify(parser: ArgumentParser) -> None:
    parser.epilog = _examples(
        "verify net.onnx property.vnnlib --time-limit 30 -o result.txt",
        "verify instances.csv -o results.csv --workers 4",
        "verify query.vnnlib --network f=a.onnx --network g=b.onnx --timeout 30",
    )
    parser.epilog += _EXIT_CODES
    _add_network(
        parser,
        f"{_NETWORK}; or a .csv table of instances; or, with --network, the query",
    )
    add = parser.add_argument
    add("property", nargs="?", type=Path, metavar="PROPERTY", help="a VNN-LIB file: the unsafe set")
    add(
        "--network",
        dest="networks",
        type=_named_file,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="the file of a network that the query declares; the answer is then printed in the "
        "form of the VNN-LIB standard",
    )
    add(
        "--serialise-assignments",
        type=Path,
        metavar="FOLDER",
        help="with --network, write each variable to FOLDER/NAME.pb instead of printing it",
    )
    add(
        "--time-limit",
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help=f"for each search; by default the table's, or else {DEFAULT_SECONDS:g}",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="VNN-COMP's result file; for a table, a CSV of results that a rerun resumes from",
    )
    add(
        "--counterexamples",
        type=Path,
        metavar="FOLDER",
        help="for a table, where to write the result file of each violated instance",
    )
    add(
        "--certificate",
        type=Path,
        metavar="FILE",
        help="write a proof of the answer for the check command; without one the exit code is 3",
    )
    add("--workers", type=_count, metavar="N", help="how many cores to use; by default one")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster (the dask extra)")
    add("--device", metavar="NAME", help="a GPU for the large batches, such as cuda")
    _add_arithmetic(parser)


def _check(parser: ArgumentParser) -> None:
    parser.epilog = _examples("check net.onnx property.vnnlib proof.cert")
    parser.epilog += "\n\nexit codes:\n  0 it proves holds, 1 it proves violated, 2 it is rejected"
    _add_network(parser)
    parser.add_argument("property", type=Path, metavar="PROPERTY", help="a VNN-LIB file")
    parser.add_argument("certificate", type=Path, metavar="FILE", help="from verify --certificate")


def _inspect(parser: ArgumentParser) -> None:
    parser.epilog = _examples("inspect net.onnx", "inspect model.pt2 --trusted --json")
    _add_network(parser)


def _bounds(parser: ArgumentParser) -> None:
    parser.epilog = _examples(
        "bounds net.onnx property.vnnlib", "bounds net.onnx --lower -1 --upper 1 --method lp --all"
    )
    _add_network(parser)
    _add_box(parser, "box", nargs="?")
    methods = ("ibp", "crown", "alpha-crown", "lp")
    parser.add_argument("--method", choices=methods, default="crown", help="by default crown")
    parser.add_argument("--all", action="store_true", help="every value, not only the outputs")
    _add_arithmetic(parser)


def _export(parser: ArgumentParser) -> None:
    parser.epilog = _examples(
        "export net.onnx net.ncet", "export net.ncet model.mps --lower 0 --upper 1 --maximize 1 -1"
    )
    _add_network(parser)
    formats = "ends in .ncet, .onnx or .onnx.gz; or in .mps or .lp, which need a box"
    parser.add_argument("output", type=Path, metavar="FILE", help=formats)
    parser.add_argument(
        "--dtype", choices=("float32", "float64"), help="of an ONNX file; by default float32"
    )
    parser.add_argument("--opset", type=_count, metavar="N", help="of an ONNX file: 11 or later")
    _add_box(parser, "--box")
    senses = parser.add_mutually_exclusive_group()
    for sense in ("--maximize", "--minimize"):
        weights = "the MILP's objective: a weight for each output element"
        senses.add_argument(sense, nargs="+", type=float, metavar="WEIGHT", help=weights)


def _draw(parser: ArgumentParser) -> None:
    parser.epilog = _examples("draw net.onnx net.svg --box property.vnnlib", "draw net.onnx")
    _add_network(parser)
    formats = "ends in .svg (the plot extra), .dot or .mmd; by default the picture is printed"
    parser.add_argument("output", nargs="?", type=Path, metavar="FILE", help=formats)
    parser.add_argument(
        "--format", choices=("svg", "dot", "mermaid"), help="by default that of FILE, or else dot"
    )
    _add_box(parser, "--box")


def _source(parser: ArgumentParser) -> None:
    parser.epilog = _examples("source net.onnx", "source model.pt2 model.py --trusted")
    _add_network(parser)
    place = "ends in .py; by default the source is printed"
    parser.add_argument("output", nargs="?", type=Path, metavar="FILE", help=place)


def _supports(parser: ArgumentParser) -> None:
    parser.epilog = _examples("supports --vnnlib-versions", "supports --onnx-operators")
    questions = parser.add_mutually_exclusive_group(required=True)
    for name in CAPABILITIES:
        questions.add_argument(f"--{name}", dest="question", action="store_const", const=name)


def _demo(parser: ArgumentParser) -> None:
    parser.epilog = _examples("demo")


def _add_network(parser: ArgumentParser, meaning: str = _NETWORK) -> None:
    parser.add_argument("network", type=Path, metavar="NET", help=meaning)
    add = parser.add_argument_group("reading the network").add_argument
    add("--trusted", action="store_true", help="allow .pt2 files, which can run code when loaded")
    add(
        "--input-shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=3,32,32",
        help="the per-sample shape of an ONNX input whose sizes are open",
    )
    add(
        "--batch-axis",
        type=_batch_axis,
        default="auto",
        metavar="AXIS",
        help="of an ONNX file's inputs: a number, none, or auto (the default)",
    )
    add(
        "--outputs",
        type=lambda text: text.split(","),
        action="extend",
        metavar="NAME,NAME",
        help="the values of an ONNX file to take as the outputs, such as logits before a softmax",
    )


def _add_arithmetic(parser: ArgumentParser) -> None:
    meaning = "float32 covers the rounding of every float32 execution; by default real"
    parser.add_argument("--arithmetic", choices=("real", "float32"), default="real", help=meaning)


def _add_box(parser: ArgumentParser, name: str, **settings: Any) -> None:
    add = parser.add_argument_group("the box of inputs").add_argument
    add(name, type=Path, metavar="BOX", help=_BOX, **settings)
    for end in ("--lower", "--upper"):
        add(end, nargs="+", type=float, metavar="X", help="one number, or one for each element")


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = nan
    if not seconds >= 0:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"{text!r} is not like NAME=3,32,32")
    return name, [_count(size.strip()) for size in sizes.split(",") if size]


def _named_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise ArgumentTypeError(f"{text!r} is not like NAME=net.onnx")
    return name, Path(file)


def _batch_axis(text: str) -> int | str | None:
    if text.isdecimal():
        return int(text)
    if text not in ("auto", "none"):
        raise ArgumentTypeError(f"{text!r} is not a number, none or auto")
    return None if text == "none" else text
