"""PyTorch under the limiter. Arguments: the limit in MiB, and a name for this run."""

import sys

import torch


def can_allocate(size: int) -> bool:
    try:
        torch.empty(size, dtype=torch.uint8, device="cuda")
    except RuntimeError as error:
        if "out of memory" not in str(error) and "exceed allowed memory" not in str(error):
            raise
        return False
    return True


def graph_replays() -> bool:
    counter = torch.zeros(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
    for _ in range(100):
        graph.replay()
    return bool(counter[0].item() == 100)


def main() -> int:
    limit = int(sys.argv[1]) << 20
    ones = torch.ones(1024, 1024, device="cuda")
    checks = {
        "shows the limit": torch.cuda.mem_get_info()[1] == limit,
        "refuses too much": not can_allocate(limit),
        "then grants a quarter": can_allocate(limit // 4),
        "multiplies matrices": (ones @ ones)[0, 0].item() == 1024,
        "captures and replays a graph": graph_replays(),
    }
    for what, good in checks.items():
        print(f"{'ok  ' if good else 'FAIL'}  {sys.argv[2]} {what}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
