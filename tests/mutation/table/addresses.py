"""The address space runs out before the memory does."""

from model import Edit, GoogleTest, Guard, Scenario

SCENARIOS = [
    Scenario(
        "addresses-run-out",
        "Spare addresses use up `ulimit -v`, or the whole address space.",
        [
            Guard(
                "Under a limit, a reservation is in proportion to what the heap holds.",
                [Edit("src/device/address_budget.cpp", "if (!room) return", "if (true) return")],
                [GoogleTest("AddressLimit.EveryHeapLeavesTheProgramItsRoom/cuda_device")],
            ),
            Guard(
                "All pools count their addresses together.",
                [Edit("src/device/address_budget.cpp", "taken_for(request.use) += grant.size;")],
                [GoogleTest("UnusualGpus.ALargeOneHasAddressesForTenThousandGrowables")],
            ),
        ],
    ),
]
