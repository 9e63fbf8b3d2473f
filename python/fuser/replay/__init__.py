"""`mode="reduce-overhead"`: calls that repeat are replayed as CUDA graphs. See docs/cuda-graphs.md."""

from fuser.replay.replayer import Replayer, replaying

__all__ = ["Replayer", "replaying"]
