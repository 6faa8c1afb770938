"""Pausing memory that is in use."""

from model import Edit, GoogleTest, Guard, Scenario

_PASSED_CHECK = GoogleTest("Pausing.WaitsForACallThatHasPassedItsCheckAndLetsItResumeAnotherTag")
_OTHER_THREAD = GoogleTest("Pausing.AnotherThreadsTransferEndsFirstOrIsRefused")
_SHARED_SEGMENT = GoogleTest(
    "FrameworkShortage.APauseLeavesWhatALibraryKeepsAndWhatAnotherScopeHasUsed"
)

SCENARIOS = [
    Scenario(
        "pause-under-a-copy",
        "One thread pauses a buffer while another writes or grows it.",
        [
            Guard(
                "A pause waits for the calls that have passed their check.",
                [Edit("src/residency/pauses.cpp", "finish_transfer_calls();")],
                [_PASSED_CHECK],
            ),
            Guard(
                "A buffer's transfer counts as under way.",
                [Edit("src/memory", "const TransferCall under_way;")],
                [_OTHER_THREAD],
            ),
            Guard(
                "A growth checks again under the pool's lock.",
                [Edit("src/pool", "if (growth.block != nullptr)", "if (false)")],
                [GoogleTest("Pausing.ABufferThatIsPausedWhileItGrowsStaysAsItWas")],
            ),
            Guard(
                "A framework's segment counts for the scope that holds all its users.",
                [
                    Edit(
                        "src/integrations",
                        "if (is_admitted) whole.origin",
                        "if (false) whole.origin",
                    )
                ],
                [_SHARED_SEGMENT],
            ),
            Guard(
                "No block is handed out from a segment that a pause has taken.",
                [Edit("src/integrations", "!is_paused(*segment)", "true")],
                [_SHARED_SEGMENT],
            ),
            Guard(
                "A resume forgets the paused blocks that were freed.",
                [
                    Edit("src/residency", "forget_freed(*pause);"),
                    Edit("src/residency", "forget_freed(*current);"),
                ],
                [GoogleTest("FrameworkShortage.AResumeNeedsNoRoomForAPausedBlockThatWasFreed")],
            ),
        ],
    ),
]
