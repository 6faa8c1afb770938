"""Memory that passes between streams and devices."""

from model import Edit, GoogleTest, Guard, Scenario

SCENARIOS = [
    Scenario(
        "third-stream",
        "Memory freed under pending work passes through one stream to another.",
        [
            Guard(
                "The rest of a split block keeps its stamp.",
                [Edit("src/pool", "Block& rest = store_.split(*block, at);", "@ rest.stamp = {};")],
                [GoogleTest("HandOver.TheWaitFollowsLargeBlocksThroughAMergeAndASplit")],
            ),
            Guard(
                "A cache's segments go back with the stamp of its frees.",
                [
                    Edit(
                        "src/pool",
                        "Stamp stamp{&context.timeline, cache.tick()};",
                        "Stamp stamp{};",
                    )
                ],
                [GoogleTest("HandOver.TheWaitFollowsSmallBlocksThroughAMergeAndASplit")],
            ),
            Guard(
                "A page that moves brings its stamp.",
                [
                    Edit(
                        "src/pool",
                        "!follow(*page->holder, active, active + page_bytes_, reuse)",
                        "false && @",
                    )
                ],
                [GoogleTest("MovedPages.CarryTheWaitToTheirNewAddress")],
            ),
            Guard(
                "A task is logged if its buffer changed streams while it was starting.",
                [Edit("src/transfer", "!use.tasks->has_kept_stream(use.handovers)", "false")],
                [GoogleTest("BufferOnTwoThreads.ANewStreamFollowsATaskThatWasStartingOnTheOldOne")],
            ),
        ],
    ),
    Scenario(
        "unmap-under-work",
        "A trim comes right after a free whose work is still queued.",
        [
            Guard(
                "A page is idle only once its work is over.",
                [Edit("src/pool/pages/heap.cpp", "reuse.is_over(stamp)", "true || @")],
                [
                    GoogleTest(
                        "HandOver.ATrimRightAfterAFreeLeavesTheQueuedWriteItsMemory/cuda_pages_owned"
                    )
                ],
            ),
            Guard(
                "A chunk with pending work stays.",
                [Edit("src/pool/pages/chunk_heap.cpp", "block.stamp.timeline != nullptr", "false")],
                [
                    GoogleTest(
                        "HandOver.ATrimNeitherWaitsForAStalledWriteNorTakesItsMemory/cuda_chunks_owned"
                    )
                ],
            ),
        ],
    ),
    Scenario(
        "reclaim-waits",
        "A request waits for a stream whose memory it does not need.",
        [
            Guard(
                "A request tries without waiting first, and again before it waits.",
                [
                    Edit("src/pool", "is_served() || pool_.reclaim_chain", "pool_.reclaim_chain"),
                    Edit(
                        "src/pool",
                        "Events pending = find_pending({}).events;",
                        "@ for (const auto& event : pending) event->synchronize();",
                    ),
                ],
                [GoogleTest("HandOver.AReclaimDoesNotWaitForAStreamThatItDoesNotNeed")],
            ),
            Guard(
                "A late event is waited for only when the request would fail.",
                [Edit("src/pool", "Timeline::has_own_fence(stamp.tick)", "true")],
                [GoogleTest("HandOver.WorkQueuedAfterAFreeHoldsUpNoOtherStream")],
            ),
        ],
    ),
    Scenario(
        "side-stream-download",
        "A blocking download overtakes a slow write on the buffer's stream.",
        [
            Guard(
                "A GPU's copy runs on the buffer's stream.",
                [
                    Edit(
                        "src/transfer/blocking.cpp",
                        "if (runner != nullptr) return",
                        "if (false) return",
                    )
                ],
                [
                    GoogleTest(
                        "HandOver.ABlockingDownloadSeesASlowWriteOnASideStream/cuda_pages_owned"
                    )
                ],
            ),
            Guard(
                "A copy by the host waits for that stream.",
                [Edit("src/transfer/blocking.cpp", "finish_stream(stream);")],
                [GoogleTest("HandOver.ABlockingDownloadSeesASlowWriteOnASideStream/cpu_owned")],
            ),
        ],
    ),
    Scenario(
        "dead-streams",
        "Destroyed streams keep their memory, or their handles are used.",
        [
            Guard(
                "Every stream's cache gives its segments back.",
                [Edit("src/pool", "take_back(context, reuse, false);", "if (false) @")],
                [GoogleTest("DeadStreams.LeaveTheirBlocksToTheDefaultStream")],
            ),
            Guard(
                "The pool is told of a stream's end, and keeps its handle alive until then.",
                [
                    Edit("src/pool", "state.add_observer(observer);"),
                    Edit("src/pool", "context.keeper = state.keeper();"),
                ],
                [GoogleTest("DeadStreams.LeaveTheirBlocksToTheDefaultStream/cuda_pages_owned")],
            ),
        ],
    ),
    Scenario(
        "recycled-handle",
        "A new stream gets the handle of one that still has work.",
        [
            Guard(
                "A bare stream is known by its id.",
                [
                    Edit(
                        "src/pool",
                        "StreamId::of(backend, call.stream)",
                        "StreamId::of_handle(call.stream)",
                    )
                ],
                [GoogleTest("DeadStreams.AreNotMistakenForTheNextStreamWithTheirHandle")],
            ),
        ],
    ),
    Scenario(
        "per-thread-streams",
        "Blocks pass between per-thread streams and ordinary ones.",
        [
            Guard(
                "A free finds the cache that the block came from.",
                [
                    Edit(
                        "src/pool",
                        "holder = pool_.heaps.segments.context_at(address);",
                        "holder = call.context;",
                    )
                ],
                [GoogleTest("PerThreadStreams.ExchangeBlocksWithSharedStreamsAcrossACleanUp")],
            ),
            Guard(
                "Each thread's stream has its own id.",
                [
                    Edit(
                        "src/device/cuda",
                        "(stream == CU_STREAM_LEGACY) return UINT64_MAX",
                        "(is_default_handle(stream)) return UINT64_MAX",
                    )
                ],
                [
                    GoogleTest(
                        "PerThreadStreams.OfTwoThreadsAreNotMistakenForEachOther/cuda_pages_owned"
                    )
                ],
            ),
        ],
    ),
    Scenario(
        "two-devices",
        "One thread uses its per-thread stream on two GPUs.",
        [
            Guard(
                "An event is recorded in its own device's context.",
                [
                    Edit(
                        "src/device/cuda",
                        "record(NativeStream stream) override { const StreamScope scope(context_, stream);",
                        "record(NativeStream stream) override {",
                    )
                ],
                [GoogleTest("TwoGpus.EachHaveTheirOwnPerThreadStream")],
            ),
        ],
    ),
    Scenario(
        "other-device-current",
        "A buffer is freed and its pool trimmed while another GPU is current.",
        [
            Guard(
                "The pool's context is made current, whichever was before.",
                [Edit("src/device/cuda", "previous_ == wanted", "previous_ != nullptr")],
                [GoogleTest("TwoGpus.ATrimFollowsThePoolsDeviceAndNotTheCurrentOne")],
            ),
            Guard(
                "The caller's context is put back.",
                [Edit("src/device/cuda", "switched_ = true;")],
                [GoogleTest("TwoGpus.ATrimFollowsThePoolsDeviceAndNotTheCurrentOne")],
            ),
        ],
    ),
]
