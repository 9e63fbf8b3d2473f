"""Scripts that repeat a program's call on the very graph that it ran, with no tracing in between."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fuser import _core, nvrtc
from fuser.inputs import Inputs, number_text
from fuser.lowering.library import leaves
from fuser.tensors import allocators

_SCRIPT = '''\
"""Repeats a call of a fuser program on new random inputs. With FUSER_CHECK=1, each kernel is checked."""

import argparse
from math import inf, nan

import torch
from torch import device

import fuser

GRAPH = [
{graph}]

# The operators that PyTorch runs, and the changing numbers among their arguments.
LIBRARY = {{
{library}}}
e = {{{numbers}}}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--executor", choices=["cuda", "emulator", "reference"], default={executor!r})
parser.add_argument("--seed", type=int, default=0)
options, _ = parser.parse_known_args(None if __name__ == "__main__" else [])

{sharing}torch.manual_seed(options.seed)
inputs = {inputs}
outputs = fuser.run_graph(
    GRAPH, inputs, dims={dims}, library=LIBRARY, executor=options.executor, gpu={gpu!r}, fuse={fuse}
)
for output in outputs:
    print(output.dtype, tuple(output.shape), output.stride())
'''


def script(
    text: str, call: _core.LastCall, inputs: Inputs, numbers: Mapping[int, float], settings: Mapping[str, Any]
) -> str:
    """`settings` has the executor's name, `gpu` and `fuse`."""
    library = ""
    for name, target, operands, arguments in call.library_calls():
        parameters = ", ".join(f"t{position}" for position in range(operands))
        library += f"    {name!r}: lambda {parameters}: {_operator_code(target)}({arguments}),\n"
    return _SCRIPT.format(
        graph="".join(f"    {line!r},\n" for line in text.splitlines()),
        library=library,
        numbers=", ".join(f"{position}: {number_text(number)}" for position, number in numbers.items()),
        inputs=inputs,
        sharing="fuser.share_gpu()\n" if call.shares_gpu() else "",
        dims=list(inputs.dims.values()),
        **settings,
    )


def _operator_code(target: str) -> str:
    path = target if "." in target else f"higher_order.{target}"
    if re.fullmatch(r"\w+(\.\w+)*", path, flags=re.ASCII) and not path.endswith((".from", ".in")):
        return f"torch.ops.{path}"
    return functools.reduce(lambda code, part: f"getattr({code}, {part!r})", path.split("."), "torch.ops")


def run_graph(
    lines: Sequence[str],
    inputs: Sequence[torch.Tensor],
    *,
    dims: Sequence[int] = (),
    library: Mapping[str, Callable[..., Any]] | None = None,
    executor: str = "cuda",
    gpu: str | None = None,
    fuse: bool = True,
) -> list[torch.Tensor]:
    """Runs the lines of a graph file once. `library` has a function of the operands for each `extern` node's name."""
    graph = _core.Graph()
    for number, line in enumerate(lines, 1):
        graph.add_line(line, _core.Location("<graph>", number))
    chosen = _core.find_executor(executor)
    on_gpu = chosen == _core.Executor.CUDA
    if on_gpu:
        nvrtc.load()
    outputs, has_stores, externs, devices = graph.interface()
    if missing := [name for name in externs if name not in (library or {})]:
        raise _core.InputError(f"`library` has no function for {missing[0]}")
    if len(inputs) != len(devices):
        raise _core.InputError(f"the graph has {len(devices)} inputs, and the call gives {len(inputs)}")
    for tensor, index in zip(inputs, devices, strict=True):
        wanted = torch.device("cuda", index) if on_gpu and index >= 0 else torch.device("cpu")
        if tensor.device != wanted:
            raise _core.InputError(f"under the {executor} executor, an input on {tensor.device} must be on {wanted}")
    function = _core.Function(
        program=_core.Program(graph, chosen, gpu, fuse),
        inputs=range(len(inputs)),
        dims=range(len(inputs), len(inputs) + len(dims)),
        outputs=[~position for position in range(outputs)],
        prologue=None,
        library={name: functools.partial(_call, call, has_stores) for name, call in (library or {}).items()},
        allocators=allocators(on_gpu),
        numbers={},
        owner=None,
    )
    with torch.no_grad():
        return function.call_boxed([*inputs, *dims])


def _call(function: Callable[..., Any], copies: bool, _: Any, *operands: torch.Tensor) -> Any:
    """With `copies`, no result is a view of an input that a store may overwrite."""
    result = function(*operands)
    results = [leaf.clone() if copies and isinstance(leaf, torch.Tensor) else leaf for leaf in leaves(result)]
    return results if isinstance(result, list | tuple) else results[0]
