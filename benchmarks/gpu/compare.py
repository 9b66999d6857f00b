"""Times the CUDA backend beside PyTorch, CUB and a copy. `tests/cuda/run.py gpu` runs it.

Our times include checking the indices and reading the verdict. "Of copy" is the bytes that
a forward pass must read and write, per second, as a share of what a plain copy moves.
"""

import argparse
import ctypes
import sys

import events
import graphs
import torch
from calls import call, pool
from measuring import agree, milliseconds
from torch import Tensor
from workloads import Pooling, Workload, peers, workloads


def compare(library: ctypes.CDLL, workload: Workload, bytes_per_ms: float) -> bool:
    """Prints a workload's lines, and returns whether all peers agreed."""
    x = workload.x
    upstreams = [torch.randn_like(result) for result in pool(library.tps_run, workload)]

    def ours_with_gradient() -> list[Tensor]:
        results, gradient = pool(library.tps_run, workload), torch.empty_like(x)
        call(library.tps_run, workload, upstreams, gradient)
        return [*results, gradient]

    def with_gradient(peer: Pooling) -> list[Tensor]:
        source = x.detach().requires_grad_()
        results = peer(source)
        return [*results, *torch.autograd.grad(results, source, upstreams)]

    expected = ours_with_gradient()
    forward = milliseconds(lambda: pool(library.tps_run, workload))
    both = milliseconds(ours_with_gradient)
    rows = len(x if workload.gather is None else workload.gather)
    moved = rows * x[0].nbytes + sum(upstream.nbytes for upstream in upstreams)
    print(f"{workload.name}: {workload.reductions}, {moved / forward / bytes_per_ms:.0%} of copy")
    print(f"  {'tf_partial_sum':24}{forward:10.3f}{'':9}{both:10.3f}")

    def report(name: str, peer: Pooling, has_gradient: bool = True) -> bool:
        try:
            agrees = agree(expected[:-1], peer(x))
            theirs = milliseconds(lambda: peer(x))
            line = f"{theirs:10.3f}{theirs / forward:8.1f}x"
            if has_gradient:
                agrees &= agree(expected, with_gradient(peer))
                theirs = milliseconds(lambda: with_gradient(peer))
                line += f"{theirs:10.3f}{theirs / both:8.1f}x"
        except torch.cuda.OutOfMemoryError:
            line, agrees = " out of memory", True
        print(f"  {name:24}{line}{'' if agrees else '  DIFFERS'}", flush=True)
        return agrees

    verdicts = [report(name, peer) for name, peer in peers(workload).items()]
    if x.shape[1] == 1:
        verdicts.append(report("CUB", lambda _: pool(library.cub_sum, workload), False))
    return all(verdicts)


def copy_speed(size: int) -> float:
    """Bytes read plus bytes written, per millisecond."""
    source, target = torch.zeros(size // 4), torch.zeros(size // 4)
    return 2 * size / milliseconds(lambda: target.copy_(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="benchmark.so")
    parser.add_argument("--scale", type=float, help="times the CPU benchmark's rows")
    arguments = parser.parse_args()
    library = ctypes.CDLL(arguments.library)
    torch.set_default_device("cuda")
    card = torch.cuda.get_device_properties(0)
    # PyTorch's composed reductions hold many copies of the data.
    scale = arguments.scale or min(16, card.total_memory // 2**32 or 0.5)
    speed = copy_speed(int(scale * 2**27))
    print(f"{card.name}, PyTorch {torch.__version__}, scale {scale}, copy {speed / 1e6:.0f} GB/s")
    print(f"{'milliseconds':26}{'forward':>10}{'':9}{'+backward':>10}")
    verdicts = []
    for workload in workloads(scale):
        # Our scratch cannot use what PyTorch has cached.
        torch.cuda.empty_cache()
        verdicts.append(compare(library, workload, speed))
    verdicts += graphs.compare_all(library, scale)
    verdicts += events.compare_all(library, scale)
    if not all(verdicts):
        sys.exit("some results differ from a peer's")


if __name__ == "__main__":
    main()
