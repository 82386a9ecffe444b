"""Further builds of C-SSL and of the peers, which are measured beside the default and the stock ones."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

AWSLC = "AWS-LC"


@dataclass(frozen=True)
class Builds:
    """Each maps a label to a build folder of C-SSL, or to a peer's program."""

    cssl: dict[str, Path]
    nginx: dict[str, Path]
    haproxy: dict[str, Path]

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        for flag, what in (("--cssl", "FOLDER"), ("--nginx", "PROGRAM"), ("--haproxy", "PROGRAM")):
            text = f"measure this build of {flag[2:]} too; repeatable"
            parser.add_argument(
                flag, action="append", default=[], type=_labelled, metavar=f"LABEL={what}", help=text
            )

    @staticmethod
    def of(arguments: argparse.Namespace) -> "Builds":
        folder = os.environ.get("CSSL_AWSLC_BUILD")
        awslc = {AWSLC: Path(folder).resolve()} if folder else {}
        return Builds({**awslc, **dict(arguments.cssl)}, dict(arguments.nginx), dict(arguments.haproxy))


def _labelled(text: str) -> tuple[str, Path]:
    label, _, path = text.partition("=")
    if not label or not path or not Path(path).exists():
        raise argparse.ArgumentTypeError(f"{text} is not a label, an = and a path that exists")
    return label, Path(path).absolute()
