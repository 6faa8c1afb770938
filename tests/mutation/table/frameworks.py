"""Frameworks, whose streams and graphs the pool cannot follow."""

from model import Edit, GoogleTest, Guard, PythonTest, Scenario

_CONTEXT = "src/pool/streams/stream_context.hpp"

SCENARIOS = [
    Scenario(
        "unseen-user",
        "A framework's freed block is still in use on a stream that the pool never saw.",
        [
            Guard(
                "No event is recorded on an exclusive stream.",
                [Edit("src/pool/streams", "state.is_exclusive() ? nullptr : stream", "stream")],
                [
                    GoogleTest(
                        "FrameworkBlocks.StayWithTheirStreamWhileAStreamThatThePoolNeverSawUsesThem"
                    )
                ],
            ),
            Guard(
                "An exclusive stream is never made to wait.",
                [
                    Edit(
                        "src/pool/streams",
                        "if (call_.kind == CallContext::Kind::exclusive) return false;",
                    )
                ],
                [GoogleTest("FrameworkBlocks.NeverMakeAStreamWaitForAnother")],
            ),
            Guard(
                "A barrier covers only the frees from before its wait.",
                [
                    Edit(
                        "src/pool/barrier.cpp",
                        "end_barrier(tick)",
                        "end_barrier(context->timeline.begin_barrier())",
                    )
                ],
                [GoogleTest("FrameworkBlocks.FreedDuringAWaitAreNotCoveredByIt")],
            ),
        ],
    ),
    Scenario(
        "graph-uses-freed",
        "A graph goes on using a block that its stream has freed.",
        [
            Guard(
                "A barrier leaves out a stream that has graphs.",
                [Edit(_CONTEXT, "|| has_graphs() ||", "||")],
                [GoogleTest("FrameworkBlocks.ServeAnyStreamAfterABarrierUnlessAGraphLives")],
            ),
            Guard(
                "The stream's own framework gets the memory back.",
                [Edit(_CONTEXT, "serves_another_than(emptier.framework)", "(@ || has_graphs())")],
                [GoogleTest("TwoFrameworks.OnlyTheOwnerReleasesWhatAKnownGraphMayUse")],
            ),
            Guard(
                "Emptying one cache leaves the others, whose graphs may be unseen.",
                [Edit(_CONTEXT, "!emptier.takes_from_others ||", "")],
                [GoogleTest("TwoFrameworks.EmptyingOnesCacheLeavesTheOthers")],
            ),
            Guard(
                "A framework that runs out uses up its own remedies first.",
                [Edit("src/pool", "add(Rank::other_frameworks,", "add(Rank::withheld,")],
                [GoogleTest("TwoFrameworks.OneThatRunsOutReleasesItsOwnSegmentsFirst")],
            ),
            Guard(
                "For CuPy, that includes collecting garbage.",
                [Edit("python/plugins", "with_gil_again(collect_garbage);")],
                [PythonTest("test_its_garbage_does_not_crowd_out_another_framework")],
            ),
            Guard(
                "It takes from the others only if that could help.",
                [Edit("src/pool", "if (could_others_help(shortage))", "if (true)")],
                [GoogleTest("TwoFrameworks.ARequestThatMustFailLeavesTheOthersCache")],
            ),
            Guard(
                "With memory to spare, JAX takes nothing once another library has a graph.",
                [Edit("src/shim", "!is_called_by_jax()", "false")],
                [PythonTest("test_jax_gets_nothing_that_another_librarys_graph_uses")],
            ),
            Guard(
                "The shim gives up its own cache before a framework's.",
                [Edit("src/shim", "empty_gpu_pools({},", "empty_gpu_pools(kFromAllFrameworks,")],
                [PythonTest("test_a_call_that_runs_out_takes_a_frameworks_cache_only_if_it_must")],
            ),
            Guard(
                "It takes a framework's only if that could be enough.",
                [Edit("src/shim", "need.least_bytes > room + cached", "false")],
                [PythonTest("test_a_call_that_a_frameworks_cache_cannot_help_leaves_it")],
            ),
        ],
    ),
    Scenario(
        "two-frameworks",
        "Two frameworks share a pool and a stream.",
        [
            Guard(
                "Each has its own context for the stream.",
                [
                    Edit(
                        "src/integrations",
                        "std::unordered_map<StreamId, StreamContext*> by_handle_;",
                        "static inline @",
                    )
                ],
                [GoogleTest("TwoFrameworks.ShareAStreamButNotWhatItFrees")],
            ),
            Guard(
                "One's memory fraction leaves room for what the others hold.",
                [Edit("src/pool", "std::min(quota + others,", "std::min(quota,")],
                [
                    GoogleTest(
                        "FractionBesideOthers.OnesFractionDoesNotCountTheHolesBetweenOthersSmallBlocks"
                    )
                ],
            ),
            Guard(
                "No page holds blocks of both.",
                [
                    Edit(
                        "src/pool",
                        "own != nullptr ? *own : common_",
                        "own != nullptr ? (*this)[1] : common_",
                    )
                ],
                [
                    GoogleTest(
                        "TwoFrameworks.EmptyingOnesCacheReturnsAllOfItThoughTheyAllocatedInTurns"
                    )
                ],
            ),
            Guard(
                "But a request takes a hole in the other's pages before it fails.",
                [
                    Edit("src/pool", "count_last_resorts(1);", "count_last_resorts(0);"),
                    Edit("src/pool", "count_last_resorts(-1);"),
                ],
                [GoogleTest("BorrowedHoles.OneThatWouldFailGetsTheHolesInTheOthersPages")],
            ),
            Guard(
                "A segment that only borrowed and freed holes keep can be had.",
                [Edit("src/pool", "emptied_.insert(&heaps.segments.starting_at(first.address));")],
                [
                    GoogleTest("BorrowedHoles.SegmentsComeBackOnceTheBorrowedHolesInThemAreFreed"),
                    GoogleTest(
                        "BorrowedHoles.NoRandomRequestFailsThatEmptyingBothCachesWouldServe"
                    ),
                ],
            ),
            Guard(
                "Unless the lender's graph keeps it.",
                [Edit("src/pool", " && !stays)", " && (!stays || true))")],
                [
                    GoogleTest(
                        "BorrowedHoles.TheBorrowerKeepsItsCacheIfAGraphKeepsTheLendersSegments"
                    )
                ],
            ),
            Guard(
                "Such a hole between live blocks can be had too.",
                [Edit("src/pool", "survey.for_each_run(context.cache, look_at);")],
                [GoogleTest("BorrowedHoles.AHoleThatWasBorrowedAndFreedServesItsLenderAgain")],
            ),
            Guard(
                "A framework's stream starts with an empty cache.",
                [Edit("src/pool", "state.is_exclusive() ? prepare_new() : ")],
                [
                    GoogleTest(
                        "FractionBesideOthers.OnesNewStreamDoesNotInheritTheSegmentsOfADestroyedOne"
                    )
                ],
            ),
            Guard(
                "One that lacks only its quota leaves the other's cache.",
                [Edit("src/pool", "if (in_quota <= room) return false;")],
                [
                    GoogleTest(
                        "FractionBesideOthers.OneThatLacksOnlyAPageOfItsFractionLeavesTheOthersCache"
                    )
                ],
            ),
            Guard(
                "A memory fraction bounds the growth of that framework's own heaps.",
                [Edit("src/pool/heap_set.cpp", "room_in_quota(search.framework)", "SIZE_MAX")],
                [
                    GoogleTest(
                        "FractionBesideOthers.OthersPausedAndIdleBlocksDoNotLoosenOnesFraction"
                    )
                ],
            ),
        ],
    ),
    Scenario(
        "created-context",
        "A framework works under a context that the program has created.",
        [
            Guard(
                "An allocation holds its context, for barriers on other threads.",
                [
                    Edit(
                        "src/integrations",
                        "core.state.backend.use_context(stream.native(), {})",
                        "nullptr",
                    )
                ],
                [
                    GoogleTest(
                        "CreatedContext.ItIsLeftAloneOnceItsBlocksAreFreedAndTheCacheIsEmptied"
                    )
                ],
            ),
            Guard(
                "A destroyed context's handle is never used.",
                [Edit("src/device/cuda", "if (!is_destroyed(context)) drain", "drain")],
                [GoogleTest("CreatedContext.ItIsForgottenOnceItIsDestroyed")],
            ),
            Guard(
                "So does one on its stream, whichever context is current.",
                [
                    Edit(
                        "src/device/cuda",
                        "|| !is_foreign(stream)) return current",
                        "|| true) return current",
                    )
                ],
                [
                    GoogleTest(
                        "CreatedContext.ABlockThatWasAllocatedOutsideItStaysFromOtherStreamsToo"
                    )
                ],
            ),
            Guard(
                "A free under it notes it.",
                [
                    Edit(
                        "src/integrations",
                        "if (is_under_another_context()) add_current_context(pointer);",
                    )
                ],
                [
                    GoogleTest(
                        "CreatedContext.ABlockThatWasAllocatedOutsideItStaysFromOtherStreamsToo"
                    )
                ],
            ),
            Guard(
                "Its graph keeps it in use.",
                [Edit("src/device/cuda", "if (created) capture->retain(created);")],
                [GoogleTest("CreatedContextGraph.ItsLaunchEndsBeforeMemoryGoesBack")],
            ),
            Guard(
                "Its idle stream is left alone once it is destroyed.",
                [Edit("src/device/cuda", "!is_gone(witness) && ")],
                [
                    GoogleTest(
                        "CreatedContextGraph.NoStreamOfADestroyedContextIsAskedAboutItsCapture"
                    )
                ],
            ),
            Guard(
                "Pinned memory goes back only after its work.",
                [Edit("src/device/cuda", "if (users_ != nullptr) users_->drain();")],
                [
                    GoogleTest(
                        "CreatedContext.ItsWorkEndsBeforePinnedMemoryGoesBackThoughNoStreamWasNoted"
                    )
                ],
            ),
        ],
    ),
]
