"""Where the GPU's time goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import torch

_LISTED, _NAME_LENGTH = 12, 240


def costliest_kernels(call: Callable[[], object]) -> list[str]:
    """A line for all kernels of one call, then one for each of the costliest. If profiling fails, the reason."""
    times = defaultdict[str, list[float]](list)
    torch.cuda.synchronize()
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            call()
            torch.cuda.synchronize()
        for event in profile.events():
            if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation:
                times[event.name].append(event.time_range.elapsed_us() / 1000)
    except Exception as error:  # containers often deny access to the profiler, which should not cost the timings
        return [f"no profile: {error!r}"]
    if not times:
        return ["no profile: the profiler saw no kernels"]
    ranked = sorted(times.items(), key=lambda item: -sum(item[1]))[:_LISTED]
    whole = "all kernels", [time for found in times.values() for time in found]
    return [f"{sum(found):.3f} ms in {len(found)} launches: {name[:_NAME_LENGTH]}" for name, found in (whole, *ranked)]
