#!/usr/bin/env python3
"""Write each workload's graph, at full size, as FOLDER/NAME.fuse. Needs no GPU and allocates no tensor."""

import argparse
import re
from pathlib import Path

import fuser
import workloads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a regular expression on 'group/name'")
    parser.add_argument("--shrink", type=int, default=1, help="divides the batch-like extents")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, (group, build) in workloads.WORKLOADS.items():
        if re.search(options.only, f"{group}/{name}"):
            fn, args = build(workloads.Inputs("meta", options.shrink))
            (program,) = fuser.explain(fn, *args, compile_kwargs={"fullgraph": True})
            (options.folder / f"{name}.fuse").write_text(program.ir)


if __name__ == "__main__":
    main()
