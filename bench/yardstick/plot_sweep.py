#!/usr/bin/env python3
"""Summarize and plot the rows of sweep.py. Needs matplotlib."""

import argparse
import itertools
import json
import math
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

AXES = ["inner", "outer", "middle"]
COLOURS = {"bf16": "tab:blue", "f32": "tab:orange"}
BLOCK_BYTES = 227 * 1024
ROOMS = {"8 blocks": 8 * BLOCK_BYTES, "all 132 blocks": 132 * BLOCK_BYTES, "nothing": math.inf}


def share(row):
    return row["floor_us"] / row["device_us"]


def point_of(row):
    return row["operation"], row["axis"], row["dtype"], row["extent"]


def room_for(row):
    """The least shared memory that holds what the second phase needs: a row, or a strip of up to 64 bytes."""
    element = {"bf16": 2, "f32": 4}[row["dtype"]]
    width = element if row["axis"] == "inner" else min(64, element * row["shape"][-1])
    tensors = {"sum": 0, "argmax": 0, "layer_norm_backward": 2}.get(row["operation"], 1)
    return next(name for name, room in ROOMS.items() if row["extent"] * width * tensors <= room)


def summarize(ours, theirs):
    for room in ROOMS:
        rows = sorted((row for row in ours if room_for(row) == room), key=share)
        mean, below = statistics.geometric_mean(map(share, rows)), [row for row in rows if share(row) < 0.7]
        print(f"held by {room}: {len(rows)} points, mean {mean:.0%}, least {share(rows[0]):.0%}")
        for row in below if room != "nothing" else []:
            print(f"  below 70%: {point_of(row)} {share(row):.0%}")
    times = {point_of(row): row["device_us"] for row in ours}
    speeds = {point_of(row): row["device_us"] / times[point_of(row)] for row in theirs}
    print(f"{statistics.geometric_mean(speeds.values()):.2f} times Inductor's speed on {len(speeds)} points")
    for point, speed in speeds.items():
        if speed < 1 / 1.05:
            print(f"  behind: {point} {speed:.2f}")
    error = statistics.median(abs(row["predicted_us"] / row["device_us"] - 1) for row in ours)
    print(f"the cost model's median error is {error:.1%}")


def plot(ours, theirs, path):
    operations = list(dict.fromkeys(sorted(row["operation"] for row in ours)))
    figure, panels = plt.subplots(3, len(operations), sharex=True, sharey=True, figsize=(13, 6.5), layout="constrained")
    for (axis, operation), panel in zip(itertools.product(AXES, operations), panels.flat, strict=True):
        for (dtype, colour), (name, rows, style) in itertools.product(
            COLOURS.items(), [("fuser", ours, ".-"), ("Inductor", theirs, "x")]
        ):
            mine = sorted((r["extent"], 100 * share(r)) for r in rows if point_of(r)[:3] == (operation, axis, dtype))
            panel.plot([x for x, _ in mine], [y for _, y in mine], style, color=colour, label=f"{name}, {dtype}")
        panel.axhline(70, color="grey", linewidth=0.5)
        panel.set(xscale="log", ylim=(0, 108))
        panel.set_title(f"{operation}, {axis}", fontsize=10)
    figure.supxlabel("reduced extent")
    figure.supylabel("% of the floor's speed")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    ours, theirs = ([row for row in rows if row["backend"] == backend] for backend in ("fuser", "inductor"))
    summarize(ours, theirs)
    plot(ours, theirs, options.picture)


if __name__ == "__main__":
    main()
