"""A loop that leaks, for `memlane report` to find. It needs no GPU and no framework."""

import memlane

MIB = 1 << 20

weights = memlane.DeviceMemory(64 * MIB, name="weights")
history = []
for _ in range(50):
    with memlane.scope("forward"):
        activations = memlane.DeviceMemory(32 * MIB, name="activations")
        output = memlane.DeviceMemory(4 * MIB, name="output")
    activations.reset()
    history.append(output)  # The leak.
