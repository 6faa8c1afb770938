"""Pausing memory that is in use."""

from model import Edit, GoogleTest, Guard, Scenario

_PASSED_CHECK = GoogleTest("Pausing.WaitsForACallThatHasPassedItsCheckAndLetsItResumeAnotherTag")
_OTHER_THREAD = GoogleTest("Pausing.AnotherThreadsTransferEndsFirstOrIsRefused")

SCENARIOS = [
    Scenario(
        "pause-under-a-copy",
        "One thread pauses a buffer while another writes or grows it.",
        [
            Guard(
                "A pause waits for the calls that have passed their check.",
                [Edit("src/pool/pauses.cpp", "finish_transfer_calls();")],
                [_PASSED_CHECK],
            ),
            Guard(
                "A buffer's transfer counts as under way.",
                [Edit("src/memory", "const TransferCall under_way;")],
                [_OTHER_THREAD],
            ),
            Guard(
                "A growth checks again under the pool's lock.",
                [
                    Edit(
                        "src/pool",
                        "if (const Block* grown = request.grown)",
                        "if (const Block* grown = nullptr)",
                    )
                ],
                [GoogleTest("Pausing.ABufferThatIsPausedWhileItGrowsStaysAsItWas")],
            ),
            Guard(
                "A pause looks at the framework's segments again after marking them.",
                [Edit("src/pool", "std::ranges::all_of(pause->blocks, is_unchanged)", "true")],
                [GoogleTest("FrameworkShortage.APauseLeavesASegmentThatAnotherScopeHasJustUsed")],
            ),
            Guard(
                "A lingering block that a pause has taken is not handed out.",
                [Edit("src/framework", "!is_paused({address, address + block.size})", "true")],
                [GoogleTest("FrameworkShortage.APauseLeavesALingeringBlockThatAnotherScopeTakes")],
            ),
            Guard(
                "A resume forgets the paused blocks that a framework had cached.",
                [Edit("src/pool", "forget_freed(*pause); pool_.trim(0);", "pool_.trim(0);")],
                [GoogleTest("FrameworkShortage.AResumeNeedsNoRoomForAPausedBlockThatWasFreed")],
            ),
        ],
    ),
]
