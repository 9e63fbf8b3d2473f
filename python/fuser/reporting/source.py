"""One of Dynamo's graphs as Python source."""

import dataclasses
import inspect
import linecache
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.graph_module import _format_import_block
from torch.package import sys_importer

from fuser import _core
from fuser.inputs import Input, number_text
from fuser.lowering.library import leaves
from fuser.reporting import harness

_PLAIN_FORMS = {"tag_activation_checkpoint": "checkpoint", "autograd_function_apply": "apply_custom"}
_HIGHER_ORDER = re.compile(rf"^( +\w+ = )torch\.ops\.higher_order\.({'|'.join(_PLAIN_FORMS)})\b")

_SCRIPT = """\
{harness}

# ---- The graph ----

{graph}

def make_inputs():
    return [
{inputs}    ]


if __name__ == "__main__":
    from pathlib import Path

    main(SUBJECT, make_inputs, {defaults})
"""


def graph_source(module: torch.fx.GraphModule, dynamic: bool, fuser_options: Mapping[str, Any]) -> str:
    """Defines SUBJECT, a harness.Subject. Call it while the state of autocast is the graph's."""
    imports = {"from torch.utils.checkpoint import checkpoint"}
    definitions: list[str] = []
    forward = _define(module, imports, definitions)
    examples = leaves([node.meta.get("example_value") for node in module.graph.nodes])
    tensors = [each for each in examples if isinstance(each, torch.Tensor)]
    device = "cuda" if any(each.is_cuda for each in tensors) else "cpu"
    autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    types = {each.dtype for each in tensors if each.is_floating_point()} | {autocast or torch.float64}
    settings = {
        "device": device,
        "autocast": autocast,
        "epsilon": max(torch.finfo(each).eps for each in types),
        "dynamic": dynamic,
        "fuser_options": dict(fuser_options),
    }
    subject = f"SUBJECT = Subject({forward}, {_keywords(settings)})\n"
    return "\n".join(sorted(imports)) + "\n\n\n" + "\n\n\n".join([*definitions, subject])


def wrapped_floats(module: torch.fx.GraphModule) -> dict[int, str]:
    """The arguments that Dynamo passes as tensors only to read them as floats: their names, by position."""
    return {
        position: node.name
        for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if node.users and all(map(_reads_a_backed_float, node.users))
    }


def subject_of(source: str) -> harness.Subject:
    names: dict[str, Any] = {"Subject": harness.Subject, "apply_custom": harness.apply_custom}
    # Dynamo would run a function without a source through one wrapper, whose recompilations all graphs share.
    file = f"<fuser graph {hash(source):x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names["SUBJECT"]  # type: ignore[no-any-return]


def script_source(graph: str, inputs: Sequence[str], saved_inputs: str | None, **defaults: Any) -> str:
    """`saved_inputs` is a path relative to the script's folder."""
    saved = "" if saved_inputs is None else f", inputs=Path(__file__).parent / {saved_inputs!r}"
    return _SCRIPT.format(
        harness=inspect.getsource(harness),
        graph=graph,
        inputs="".join(f"        {each},\n" for each in inputs),
        defaults=_keywords(defaults) + saved,
    )


def input_source(value: Any, valid: range = range(1)) -> str:
    """An expression for an input like `value`, which says nothing of a tensor's contents."""
    if isinstance(value, bool | int | float):
        return number_text(value)
    if not isinstance(value, torch.Tensor):
        raise _core.InputError(f"a script cannot make a {type(value).__name__}")
    text = str(dataclasses.replace(Input.like("", value), valid=valid)) + ".detach()"
    return text + ".requires_grad_()" * value.requires_grad + ".clone()" * (not value.is_leaf)


def _reads_a_backed_float(node: torch.fx.Node) -> bool:
    example = node.meta.get("example_value")
    return node.target == "item" and isinstance(example, torch.SymFloat) and example.node.hint is not None


def _define(module: torch.fx.GraphModule, imports: set[str], definitions: list[str]) -> str:
    """Adds a function for a graph, after those for its subgraphs, and returns its name."""
    attributes = {}
    for node in module.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            found = operator.attrgetter(node.target)(module)
            if not node.target.isidentifier() or not isinstance(found, torch.fx.GraphModule | torch.Tensor):
                raise _core.InputError(f"a script cannot make {node.target}, a {type(found).__name__}")
            attributes[node.target] = (
                input_source(found) if isinstance(found, torch.Tensor) else _define(found, imports, definitions)
            )
    name = f"graph{len(definitions)}"
    code = module.graph.python_code(f"{name}_parts")
    imports.update(_format_import_block(code.globals, sys_importer).splitlines())
    if attributes:
        imports.add("from types import SimpleNamespace")
        parts = ", ".join(f"{key}={text}" for key, text in attributes.items())
        definitions.append(f"{name}_parts = SimpleNamespace({parts})")
    body = _as_users_write(code.src[code.src.index("def forward(") :])
    for number in wrapped_floats(module).values():
        body = re.sub(rf"^( +\w+ = {number})\.item\(\)", r"\1", body, flags=re.MULTILINE)
    definitions.append(f"def {name}(" + body.removeprefix("def forward(self").lstrip(", "))
    return name


def _as_users_write(source: str) -> str:
    """Dynamo cannot trace some of what it emits. FX puts each call on a line of its own."""
    lines, indent = [], ""
    for line in source.rstrip().splitlines():
        if entered := re.match(r" +\w+ = torch\.amp\.autocast_mode\._enter_autocast(\(.*?\))", line):
            lines += [f"{indent}    with torch.autocast{entered[1]}:", f"{indent}        pass"]
            indent += "    "
        elif re.match(r" +\w+ = torch\.amp\.autocast_mode\._exit_autocast\(", line):
            indent = indent[4:]
        else:
            if lines and lines[-1] == f"{indent}    pass":
                lines.pop()
            lines.append(indent + _HIGHER_ORDER.sub(lambda call: call[1] + _PLAIN_FORMS[call[2]], line))
    return "\n".join(lines)


def _keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
