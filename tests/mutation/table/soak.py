"""Faults of each kind that the soak is there to find, to show that it does."""

from model import Edit, Guard, Scenario, Soak

SCENARIOS = [
    Scenario(
        "soak",
        "Many threads do everything at once.",
        [
            Guard(
                "A stream waits for the work on memory that it takes over.",
                [
                    Edit(
                        "src/pool/streams/reuse_check.cpp",
                        "timeline().backend()->wait(",
                        "if (false) @",
                    )
                ],
                [Soak("cpu"), Soak("fake")],
            ),
            Guard(
                "A recorded use holds a block back.",
                [Edit("src/pool", "use.timeline == &call.context->timeline", "true")],
                [Soak("cpu"), Soak("fake")],
            ),
            Guard(
                "A graph keeps its memory.",
                [Edit("src/pool", "capture.graph.expired()", "true")],
                [Soak("fake")],
            ),
            Guard(
                "A shrink waits for the buffer's work.",
                [Edit("src/pool", "finish_work();", ";")],
                [Soak("fake")],
            ),
            Guard(
                "A resume brings the contents back.",
                [Edit("src/residency", "copier.start_restoring(", "if (false) @")],
                [Soak("cpu"), Soak("fake")],
            ),
            Guard(
                "A paused page is released.",
                [
                    Edit(
                        "src/pool",
                        "account_.call().release_page(page.handle); page.is_evicted = true;",
                        "page.is_evicted = true;",
                    )
                ],
                [Soak("fake")],
            ),
            Guard(
                "A cancelled copy reports all that it wrote.",
                [
                    Edit(
                        "src/transfer",
                        "task_->finish(done);",
                        "task_->finish(done == task_->size() ? done : done / 2);",
                    )
                ],
                [Soak("cpu"), Soak("fake")],
            ),
            Guard(
                "A task keeps a dropped buffer's memory.",
                [Edit("src/transfer", "hold_block(tasks, *pool, block);", ";")],
                [Soak("fake")],
            ),
            Guard(
                "A resume takes its lock once. The watchdog ends this one.",
                [Edit("src/residency", "auto pause = find_settled(tag);", "changing_.lock(); @")],
                [Soak("fake")],
            ),
        ],
    ),
]
