"""A PyTorch CUDAGraph program whose kernels count themselves, or with an argument, a broken capture."""

import ctypes
import json
import sys
import threading

import torch


def healthy():
    # Copied from the host, so that making them launches no kernel.
    eager, replayed = torch.zeros(1).cuda(), torch.zeros(1).cuda()
    for _ in range(30):
        eager.add_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(5):
            replayed.add_(1)
    for _ in range(40):
        graph.replay()
    return {"eager": int(eager.item()), "graph": int(replayed.item()), "captures": 1, "replays": 40}


def broken(offend):
    value = torch.zeros(1).cuda().add_(1)
    value.item()  # So that the pinned memory it needs exists.
    done = torch.cuda.Event()
    done.record()
    torch.cuda.synchronize()
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            value.add_(1)
            offend(value, done)
            value.add_(1)
    except RuntimeError as error:
        return {"error": str(error)}
    return {"error": ""}


def watchdog(_, event):
    def poll():
        ctypes.CDLL(None).pthread_setname_np(ctypes.c_ulong(threading.get_ident()), b"watchdog")
        event.query()

    thread = threading.Thread(target=poll)
    thread.start()
    thread.join()


OFFENDERS = {"item": lambda value, _: value.item(), "watchdog": watchdog}
print(json.dumps(broken(OFFENDERS[sys.argv[1]]) if sys.argv[1:] else healthy()), flush=True)
