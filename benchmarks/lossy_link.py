"""A cable with delay and packet loss between two network devices, for kernels without netem."""

import random
import socket
import sys
import threading
import time
from queue import SimpleQueue

EVERY_PROTOCOL, SOL_PACKET, PACKET_VNET_HDR = socket.htons(3), 263, 15


def opened(device: str) -> socket.socket:
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, EVERY_PROTOCOL)
    end.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)  # so that checksums may stay unfinished
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
    end.bind((device, 0))
    return end


def carry(source: socket.socket, target: socket.socket, delay: float, loss: float) -> None:
    under_way = SimpleQueue()

    def deliver() -> None:
        while True:
            due, frame = under_way.get()
            time.sleep(max(0, due - time.monotonic()))
            target.send(frame)

    threading.Thread(target=deliver).start()
    while True:
        frame, (_, _, kind, *_) = source.recvfrom(2**17)
        if kind != socket.PACKET_OUTGOING and random.random() >= loss:
            under_way.put((time.monotonic() + delay, frame))


if __name__ == "__main__":
    ends, harm = list(map(opened, sys.argv[1:3])), list(map(float, sys.argv[3:]))
    for direction in ends, ends[::-1]:
        threading.Thread(target=carry, args=[*direction, *harm]).start()
