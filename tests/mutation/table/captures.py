"""Calls during a graph capture."""

from model import Edit, GoogleTest, Guard, Scenario

SCENARIOS = [
    Scenario(
        "captured-event",
        "The pool polls an event that was recorded in a capture.",
        [
            Guard(
                "A use in a capture holds the block for the graph, and records no event.",
                [
                    Edit(
                        "src/pool",
                        ": backend.capture_status(call.stream);",
                        ": CaptureStatus::none;",
                    )
                ],
                [
                    GoogleTest(
                        "DuringACapture.ABlockThatTheGraphUsesIsNeitherPolledNorReused/cuda_pages_owned"
                    )
                ],
            ),
            Guard(
                "A late event is not kept if its stream was capturing, just before or just after.",
                [
                    Edit(
                        "src/device/cuda/capture_watch.cpp",
                        "is_free = !is_capturing(context_, stream); if (is_free) touch();",
                        "is_free = true; touch();",
                    ),
                    Edit(
                        "src/sync/timeline.cpp",
                        "backend.capture_status(stream) == CaptureStatus::none",
                        "true",
                    ),
                ],
                [GoogleTest("DuringACapture.AnotherThreadMayNeedWhatTheStreamFreedBefore")],
            ),
        ],
    ),
    Scenario(
        "pressure-in-capture",
        "Memory runs out during a capture.",
        [
            Guard(
                "Events are polled in the relaxed mode.",
                [
                    Edit(
                        "src/device/cuda",
                        "bool ready() const override { const RelaxedScope relaxed(context_);",
                        "bool ready() const override {",
                    )
                ],
                [GoogleTest("DuringACapture.RunningOutIsAPlainErrorAndEverythingComesBack")],
            ),
            Guard(
                "An abandoned capture's memory comes back.",
                [Edit("src/pool", "capture.graph.expired()", "false")],
                [GoogleTest("DuringACapture.RunningOutIsAPlainErrorAndEverythingComesBack")],
            ),
        ],
    ),
    Scenario(
        "noted-in-capture",
        "A framework notes a stream just as another thread ends its capture.",
        [
            Guard(
                "A framework's use takes no part in a capture.",
                [Edit("src/integrations/stream_users.cpp", "Joining::no", "Joining::yes")],
                [GoogleTest("CaptureWatch.AFrameworkNotesAStreamWithoutAskingForItsCapture")],
            ),
        ],
    ),
    Scenario(
        "pinned-freed-in-capture",
        "A framework frees a pinned block whose copy a graph has captured.",
        [
            Guard(
                "The graph keeps the block.",
                [
                    Edit(
                        "src/integrations/stream_users.cpp",
                        "  keep_for_capture(pool, pointer, stream);",
                        "",
                    )
                ],
                [GoogleTest("FrameworkPinned.IsKeptForAGraphThatHasCapturedACopyOfIt")],
            ),
        ],
    ),
    Scenario(
        "copy-not-in-graph",
        "A copy is made once at the capture, or not at all.",
        [
            Guard(
                "A copy or a batch is queued on the capturing stream.",
                [
                    Edit(
                        "src/transfer/raw.cpp",
                        "operation.queue(stream, 0, operation.size());",
                        "operation.run({});",
                    )
                ],
                [GoogleTest("DuringACapture.ASingleCopyAndABatchAreBothInTheGraph")],
            ),
            Guard(
                "A copy that a graph cannot hold is refused.",
                [
                    Edit(
                        "src/transfer",
                        "operation.route() <= worst && operation.fits(backend)",
                        "true",
                    )
                ],
                [GoogleTest("DuringACapture.ACopyThatTheGraphCannotHoldIsRefused")],
            ),
        ],
    ),
]
