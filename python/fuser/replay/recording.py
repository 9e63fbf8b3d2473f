"""One CUDA graph, with the memory that it reads and writes."""

import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from itertools import compress
from typing import Any

import torch
from torch._C._dynamo import guards

from fuser.replay.capture import Capturer

Addresses = tuple[int, ...]
_Layout = tuple[tuple[int, ...], tuple[int, ...], int]

_ALIGNMENT = 16  # bytes

_view: Callable[..., torch.Tensor] = guards._reinterpret_tensor  # type: ignore[attr-defined]
_owners: "weakref.WeakValueDictionary[int, Recording]" = weakref.WeakValueDictionary()  # by storage


def owner_of(tensor: torch.Tensor) -> "Recording | None":
    """The recording that wrote a tensor, whose address is therefore going to come back."""
    return _owners.get(_storage_key(tensor))


class Recording:
    """It holds none of a call's arguments, only their addresses. Outputs are new tensors over its own memory."""

    def __init__(
        self,
        capturer: Capturer,
        run: Callable[[list[Any]], list[Any]],
        arguments: list[Any],
        addresses: Addresses,
        copied: Collection[int],
    ) -> None:
        """The arguments at the positions `copied` may lie anywhere in a replay."""
        self.copied = frozenset(copied)
        self._buffers = {position: _buffer_like(arguments[position]) for position in copied}
        self._addresses = addresses
        self._is_pinned = [position not in copied for position in range(len(arguments))]
        self._pinned = list(compress(addresses, self._is_pinned))
        read = [self._buffers.get(position, argument) for position, argument in enumerate(arguments)]
        owners = {owner_of(each) for each in read if isinstance(each, torch.Tensor)}
        self._producers = [weakref.ref(owner) for owner in owners if owner is not None]
        self._kept: list[Any] = []  # whole storages as tensors, and outputs that are not tensors
        self._cloned: list[int] = []
        self._replay = self._record(capturer, run, read)
        self._places = [place for place, each in enumerate(self._kept) if isinstance(each, torch.Tensor)]
        self._storages = [self._kept[place].untyped_storage() for place in self._places]
        self._keys = [storage._cdata for storage in self._storages]
        self._idle = self._state()
        _owners.update(dict.fromkeys(self._keys, self))

    def _record(self, capturer: Capturer, run: Callable[[list[Any]], list[Any]], read: list[Any]) -> Callable[[], None]:
        replay, outputs, self.nbytes = capturer.capture(run, read)
        positions = {id(argument): position for position, argument in enumerate(read)}
        sharers: dict[tuple[int, torch.dtype], list[tuple[int, int]]] = {}  # each one's offset and position
        for position, each in enumerate(read):
            if isinstance(each, torch.Tensor):
                sharers.setdefault((_storage_key(each), each.dtype), []).append((int(each.storage_offset()), position))

        def keep(thing: Any) -> int:
            self._kept.append(thing)
            return len(read) + len(self._kept) - 1

        def recipe(output: Any) -> tuple[int, _Layout | None]:
            """A source, among the arguments and then `_kept`, and how to view it."""
            if not isinstance(output, torch.Tensor):
                return keep(output), None
            if id(output) in positions:
                return positions[id(output)], None
            offset, memory = int(output.storage_offset()), (_storage_key(output), output.dtype)
            if memory not in sharers:
                elements = output.untyped_storage().nbytes() // output.element_size()
                sharers[memory] = [(0, keep(_view(output, (elements,), (1,), -offset)))]
            start, source = min(sharers[memory], key=lambda each: (each[0] > offset, offset - each[0]))
            return source, (tuple(output.shape), output.stride(), offset - start)

        distinct = {id(output): output for output in outputs}
        self._recipes = [recipe(output) for output in distinct.values()]
        numbers = {key: number for number, key in enumerate(distinct)}
        self._order = [numbers[id(output)] for output in outputs]
        return replay

    def _state(self) -> tuple[list[int], list[int], list[int]]:
        """Of each storage: the tensors over it, the references to it from Python, and its address."""
        return (
            list(map(torch._C._storage_Use_Count, self._keys)),
            list(map(sys.getrefcount, self._storages)),
            list(map(torch.UntypedStorage.data_ptr, self._storages)),
        )

    def reads(self, addresses: Addresses) -> bool:
        return list(compress(addresses, self._is_pinned)) == self._pinned

    def gives_way_to(self, addresses: Addresses, copied: frozenset[int]) -> bool:
        """Whether a recording of that call would serve all the calls that this one does, and more."""
        pairs = enumerate(zip(self._addresses, addresses, strict=True))
        return self.copied < copied and all(old == new or position in copied for position, (old, new) in pairs)

    def is_idle(self) -> bool:
        """Whether no one can see the memory that a replay writes."""
        return self._state() == self._idle

    def is_obsolete(self) -> bool:
        """Whether a recording that wrote its inputs is gone, or a user has resized the memory of an output."""
        return any(producer() is None for producer in self._producers) or self._state()[2] != self._idle[2]

    def held(self) -> dict[int, int]:
        """The bytes of each storage that is not idle, by a number that all recordings of a call agree on."""
        rows = zip(self._places, zip(*self._state(), strict=True), zip(*self._idle, strict=True), strict=True)
        return {place: self._kept[place].nbytes for place, now, idle in rows if now != idle}

    def hand_out_copies(self, places: Collection[int]) -> None:
        """For storages that users tend to hold on to, numbered as by `held`."""
        self._cloned = list(places)

    def replay(self, arguments: Sequence[Any]) -> list[Any]:
        for position, buffer in self._buffers.items():
            buffer.copy_(arguments[position])
        self._replay()
        sources = [*arguments, *self._kept]
        for place in self._cloned:
            sources[len(arguments) + place] = self._kept[place].clone()
        made = [sources[at] if layout is None else _view(sources[at], *layout) for at, layout in self._recipes]
        return [made[number] for number in self._order]


def _storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _buffer_like(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and alignment, so that the same kernels serve it."""
    offset = tensor.data_ptr() % _ALIGNMENT // tensor.element_size()
    elements = torch._prims_common.compute_required_storage_length(tensor.shape, tensor.stride(), offset)
    return _view(tensor.new_empty(elements), tuple(tensor.shape), tensor.stride(), offset)
