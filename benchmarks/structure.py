"""The size of the package, and the way that rows take through a fit.

    python benchmarks/structure.py [--calls]

A hand-over is a call from one file of the package to another that passes the rows: the user's frame, a matrix with a
row for each of its rows, or a value that holds either. A climb is a call during the fit, with rows or without, from a
lower layer to a higher, as by a callback; or a hand-over from a later stage of the fit back to an earlier one.
Calls that repeat between the same two functions count once. `--calls` lists them.
"""

import ast
import sys
import tomllib
import warnings
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from types import FrameType

import numpy as np
import pandas as pd

import bayes_decide as bd

PACKAGE = Path(bd.__file__).parent
ROWS = 613
"""A prime, so that no other array has this length."""
STAGES = ("table", "matrix")
MODELS = "models/"

type Call = tuple[str, str, str, str]
"""The file and function that call, and the file and function that are called."""


def layers() -> list[str]:
    """From the lowest up, as import-linter has them."""
    settings = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())
    contract = next(contract for contract in settings["tool"]["importlinter"]["contracts"] if "layers" in contract)
    return [name for level in contract["layers"][::-1] for name in level.split(" | ")]


def stage_of(value: object, depth: int = 3) -> int | None:
    """The latest of `STAGES` in which the value holds the rows, or None if it does not hold them."""
    if isinstance(value, pd.DataFrame):
        return 0 if len(value) == ROWS and "age" in value else None
    if isinstance(value, np.ndarray):
        return 1 if value.ndim == 2 and len(value) == ROWS and value.dtype.kind == "f" else None
    if not depth or isinstance(value, type) or not (is_dataclass(value) or isinstance(value, tuple | list)):
        return None
    parts = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return max((stage for part in parts if (stage := stage_of(part, depth - 1)) is not None), default=None)


def file_of(frame: FrameType) -> str | None:
    path = Path(frame.f_code.co_filename)
    return path.relative_to(PACKAGE).with_suffix("").as_posix() if path.is_relative_to(PACKAGE) else None


def is_decorator(frame: FrameType) -> bool:
    return frame.f_code.co_name == "watched"


@dataclass
class Trace:
    """A profiler for `sys.setprofile`."""

    layers: list[str]
    hand_overs: dict[Call, int] = field(default_factory=dict)
    climbs: dict[Call, str] = field(default_factory=dict)
    stage: int = 0

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or (callee := file_of(frame)) is None or is_decorator(frame):
            return
        outer = frame.f_back
        while outer is not None and (file_of(outer) is None or is_decorator(outer)):
            outer = outer.f_back
        if outer is None or (caller := file_of(outer)) is None or caller == callee:
            return
        call = caller, outer.f_code.co_qualname, callee, frame.f_code.co_qualname
        is_block = outer.f_code.co_filename.endswith("blocks.py")  # the thread pool only runs what it was given
        if self.height(callee) > self.height(caller) and not is_block and frame.f_code.co_name != "<genexpr>":
            self.climbs[call] = "to a higher layer"
        arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
        # A value that is asked about itself, as in `rows.counts`, is not handed anywhere.
        stages = {stage_of(frame.f_locals.get(name)) for name in arguments if name != "self"}
        if (stage := max((stage for stage in stages if stage is not None), default=None)) is None:
            return
        self.hand_overs[call] = self.hand_overs.get(call, 0) + 1
        if stage < self.stage:
            self.climbs[call] = f"back to the {STAGES[stage]}"
        self.stage = max(self.stage, stage)

    def height(self, file: str) -> int:
        return self.layers.index(file.split("/")[0])

    @property
    def files(self) -> set[str]:
        return {file for caller, _, callee, _ in self.hand_overs for file in (caller, callee)}


def traced_fit(model: str) -> Trace:
    """A fit to an ordinary frame: an identifier, three numbers and a category."""
    rng = np.random.default_rng(0)
    ill = rng.random(ROWS) < 0.3
    X = pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "age": rng.integers(20, 80, ROWS),
            "marker": rng.normal(ill),
            "weight": rng.normal(70, 10, ROWS),
            "site": rng.choice(["north", "south", "west"], ROWS),
        }
    )
    y, trace = np.where(ill, "ill", "well"), Trace(layers())
    with warnings.catch_warnings(action="ignore", category=bd.Notice):
        bd.BayesClassifier(model).fit(X, y)  # so that no import is traced
        sys.setprofile(trace)
        try:
            bd.BayesClassifier(model).fit(X, y)
        finally:
            sys.setprofile(None)
    return trace


def print_size() -> None:
    sources = [path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")]
    lengths = [len(source.splitlines()) for source in sources]
    classes = (node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ClassDef))
    protocols = sum(any(ast.unparse(base).startswith("Protocol") for base in node.bases) for node in classes)
    short = sum(1 < length <= 60 for length in lengths)
    print(f"{sum(lengths):,} lines in {len(lengths)} files, {short} of 2 to 60 lines; {protocols} protocols")


def main() -> None:
    print_size()
    for model in ("gaussian", "auto"):
        trace = traced_fit(model)
        in_model = sum(
            caller.startswith(MODELS) or callee.startswith(MODELS) for caller, _, callee, _ in trace.hand_overs
        )
        print(
            f"{model}: {len(trace.hand_overs)} hand-overs ({in_model} to or within the model; "
            f"{sum(trace.hand_overs.values())} with repeats), {len(trace.files)} files, {len(trace.climbs)} climbs"
        )
        for call in (trace.hand_overs | trace.climbs) if "--calls" in sys.argv else ():
            print("    {}:{} -> {}:{}".format(*call), trace.climbs.get(call, ""))


if __name__ == "__main__":
    main()
