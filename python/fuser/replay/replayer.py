"""Decides, for each call, whether to replay a recording, to make one, or to run as usual."""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from fuser import _core
from fuser.replay import capture
from fuser.replay.recording import Addresses, Recording, owner_of

_MOST_KINDS = 64
_MOST_RECORDINGS = 64  # of a function: a block that is compiled once has one for each layer's weights
_MOST_TWINS = 3  # that read the same addresses, and take turns while outputs are held
# Past these, the copies in or out would cost more than a replay saves.
_MOST_COPIES = 32
_MOST_COPIED_BYTES = 256 << 20

_replayers: "weakref.WeakSet[Replayer]" = weakref.WeakSet()


def forget_recordings() -> None:
    """Frees their memory now. Dynamo holds on to the code that follows a graph break even after a reset."""
    for replayer in list(_replayers):
        replayer.forget()


def replaying(function: _core.Function, graph: torch.fx.Graph) -> Callable[[list[Any]], Any]:
    """Stands for `function.call_boxed`, where `graph` is what the function was translated from."""
    library = {target for _, target, _, _ in _core.last_call(function.program).library_calls()}
    if obstacle := capture.Capturer.refusal(function.program.executor) or capture.find_obstacle(graph, library):
        _core.log_replay(f"no CUDA graph, since {obstacle}")
        return function.call_boxed
    return Replayer(function, capture.Capturer(capture.device_of(graph)))


@dataclass
class _Kind:
    """Calls with the same layouts, from one thread and on one stream."""

    recordings: list[Recording] = field(default_factory=list)
    seen: deque[Addresses] = field(default_factory=lambda: deque(maxlen=_MOST_RECORDINGS))
    moving: set[int] = field(default_factory=set)  # the arguments that have been copied
    held: dict[int, int] = field(default_factory=dict)  # the outputs that are copied, as from Recording.held

    def ready(self, addresses: Addresses) -> Recording | None:
        return next((each for each in self.recordings if each.reads(addresses) and each.is_idle()), None)


class Replayer:
    def __init__(self, function: _core.Function, capturer: capture.Capturer) -> None:
        self._function = function
        self._capturer = capturer
        self._written = frozenset(function.written())
        self._kinds: OrderedDict[tuple[bytes, int, int, bool], _Kind] = OrderedDict()
        self._lock = threading.Lock()
        self._ran_out_of_memory = False
        self._said: set[str] = set()
        _replayers.add(self)

    def forget(self) -> None:
        with self._lock:
            self._kinds.clear()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        survey = self._function.survey(arguments)
        found = survey if isinstance(survey, str) else self._find(arguments, *survey)
        if isinstance(found, str):
            if found not in self._said:
                self._said.add(found)
                _core.log_replay(f"a call runs without a CUDA graph, since {found}")
            return self._function.call_boxed(arguments)
        outputs = found.replay(arguments)
        arguments.clear()
        return outputs

    def ahead_of(self, usual: Callable[..., Any]) -> Callable[..., Any]:
        """Replays where it can, and otherwise calls `usual`, which takes the same arguments and comes here in turn."""

        def call(*given: Any) -> Any:
            arguments = list(given)
            survey = self._function.survey(arguments)
            ready = None if isinstance(survey, str) else self._kind(survey[0]).ready(survey[1])
            return usual(*given) if ready is None else ready.replay(arguments)

        return call

    def _kind(self, layouts: bytes) -> _Kind:
        # A library sets itself up for each thread in its first call, which a capture could not record.
        key = (layouts, threading.get_ident(), self._capturer.current_stream(), torch.is_inference_mode_enabled())
        with self._lock:
            kind = self._kinds.get(key) or self._kinds.setdefault(key, _Kind())
            self._kinds.move_to_end(key)
            if len(self._kinds) > _MOST_KINDS:
                self._kinds.popitem(last=False)
        return kind

    def _find(self, arguments: list[Any], layouts: bytes, addresses: Addresses) -> Recording | str:
        """A recording that may be replayed now, or why there is none."""
        kind = self._kind(layouts)
        try:
            return kind.ready(addresses) or self._record(kind, arguments, addresses)
        except torch.OutOfMemoryError:
            self._ran_out_of_memory = True
            return "a recording did not fit in memory"

    def _record(self, kind: _Kind, arguments: list[Any], addresses: Addresses) -> Recording | str:
        kind.recordings = [each for each in kind.recordings if not each.is_obsolete()]
        twins = [each for each in kind.recordings if each.reads(addresses)]
        copied = twins[0].copied if twins else self._copies_needed(kind, arguments, addresses)
        kind.seen.appendleft(addresses)
        if copied is None:
            return "its inputs' layouts or addresses are new"
        if twins and _are_cheap((kind.held | twins[0].held()).values()):
            # With those outputs copied from now on, one recording is enough.
            kind.held |= twins[0].held()
            kind.recordings.remove(twins.pop(0))
        if len(twins) >= _MOST_TWINS:
            return "the outputs of its earlier replays are still in use"
        kind.recordings = [each for each in kind.recordings if not each.gives_way_to(addresses, copied)]
        with self._lock:
            sizes = [recording.nbytes for each in self._kinds.values() for recording in each.recordings]
        # With one more like the largest, they must take no more than stays free.
        has_room = not sizes or sum(sizes) + 2 * max(sizes) <= self._capturer.free_bytes()
        if self._ran_out_of_memory or len(sizes) >= _MOST_RECORDINGS or not has_room:
            return "its recordings take enough memory already"
        recording = Recording(self._capturer, self._function.call_boxed, arguments, addresses, copied)
        recording.hand_out_copies(kind.held)
        kind.moving |= copied
        kind.recordings.append(recording)
        _core.log_replay(f"recorded a CUDA graph; {len(copied)} inputs and {len(kind.held)} outputs are copied")
        return recording

    def _copies_needed(self, kind: _Kind, arguments: list[Any], addresses: Addresses) -> frozenset[int] | None:
        """The arguments to copy, if the addresses of all the others have come together before."""
        if not kind.seen:
            return None
        movable = {position for position, argument in enumerate(arguments) if self._may_copy(position, argument)}
        for earlier in kind.seen:
            moved = {at for at, (old, new) in enumerate(zip(earlier, addresses, strict=True)) if old != new}
            if moved <= movable:
                copied = frozenset(moved | (kind.moving & movable))
                if _are_cheap([arguments[position].nbytes for position in copied]):
                    return copied
        return None

    def _may_copy(self, position: int, argument: Any) -> bool:
        return (
            type(argument) is torch.Tensor
            and position not in self._written
            and argument.device == self._capturer.device
            and all(stride > 0 or size < 2 for size, stride in zip(argument.shape, argument.stride(), strict=True))
            and owner_of(argument) is None
        )


def _are_cheap(copies: Collection[int]) -> bool:
    return len(copies) <= _MOST_COPIES and sum(copies) <= _MOST_COPIED_BYTES
