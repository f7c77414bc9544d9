"""Time steps that Python writes and a compiled function reads, in one or two buffers."""

import numpy as np

from outrider.runtime.packing import Packed, Packing
from outrider.runtime.pytree import map_leaves
from outrider.specs import EnvironmentSpec, HostTimeStep, RawTimeStep


class TimeStepBuffer:
    """`steps` holds writable views of `packed`, which is the compiled function's argument."""

    def __init__(self, spec: EnvironmentSpec, num_envs: int) -> None:
        packing: Packing[HostTimeStep] = Packing(spec.make_time_step())
        self.packed = packing.make_zeros(num_envs, np)
        self.steps = packing.get_views(self.packed)

    def copy_packed(self) -> Packed:
        """For a call that may still read its arguments while `steps` is written again."""
        return map_leaves(np.copy, self.packed)


def unpack_time_steps(spec: EnvironmentSpec, packed: Packed) -> RawTimeStep:
    packing: Packing[RawTimeStep] = Packing(spec.make_time_step())
    return packing.unpack(packed)
