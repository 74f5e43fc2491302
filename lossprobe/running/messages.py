"""What a parent and its child say to each other: pickles, with the arrays beside them so that those are not copied."""

from __future__ import annotations

import io
import pickle
import socket
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ..core.arrays import Array

_ROOM = 2**21  # bytes in flight. With less, the two sides wake each other hundreds of times for one batch


def channel_pair() -> tuple[socket.socket, socket.socket]:
    """Both ends of a channel."""
    ends = socket.socketpair()
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _ROOM)
    return ends


def send(channel: socket.socket, message: object) -> None:
    """Write one message, in a form that another version of numpy can read."""
    head = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = pickle.Pickler(head, 5, buffer_callback=buffers.append)
    pickler.dispatch_table = {np.ndarray: _reduce_array}
    pickler.dump(message)
    contents = [buffer.raw() for buffer in buffers]
    with channel.makefile("wb") as stream:
        pickle.dump((head.getvalue(), [each.nbytes for each in contents]), stream, 5)
        stream.writelines(contents)


def receive(channel: socket.socket) -> Any:
    """Read one message."""
    with channel.makefile("rb") as stream:  # the two sides take turns, so the buffer never reads ahead
        head, sizes = pickle.load(stream)
        contents = [np.empty(size, np.uint8).data for size in sizes]
        if [stream.readinto(each) for each in contents] != sizes:
            raise EOFError("the message broke off")
    return pickle.loads(head, buffers=contents)


def _reduce_array(array: Array) -> tuple[Any, ...]:
    """numpy 2's own pickles do not load in numpy 1."""
    flat: Any = np.ascontiguousarray(array).reshape(-1)
    return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(flat))
