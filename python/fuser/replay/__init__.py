"""`mode="reduce-overhead"`: calls that repeat are replayed as CUDA graphs. See docs/cuda-graphs.md."""

from fuser.replay.replayer import Replayer, forget_recordings, replaying

__all__ = ["Replayer", "forget_recordings", "replaying"]
