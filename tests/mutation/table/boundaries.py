"""The edges of a process: its exit, its children and siblings, Python, and files."""

from model import Edit, GoogleTest, Guard, PythonTest, Scenario

SCENARIOS = [
    Scenario(
        "pool-at-exit",
        "A static buffer is freed after the pool or the driver has gone.",
        [
            Guard(
                "The default pool is never destroyed.",
                [
                    Edit(
                        "src/pool",
                        "return Pool(Owner(Owner(), owner.get()));",
                        "static const std::unique_ptr<const Owner> mortal(&owner); @",
                    )
                ],
                [GoogleTest("Exit.IsCleanWithABufferInAStaticThatWasMadeFirst")],
            ),
            Guard(
                "A free succeeds after the driver's shutdown.",
                [
                    Edit(
                        "src/pool/stream_resolver.cpp",
                        "!pool_.backend.is_fatal(error.code())",
                        "true || @",
                    )
                ],
                [GoogleTest("DriverShutdown.BeforeTheLastBuffersAreFreedIsSilent")],
            ),
        ],
    ),
    Scenario(
        "thread-local-first",
        "A thread-local buffer outlives what the library keeps for its thread.",
        [
            Guard(
                "A per-thread stream needs no thread-local of the library's.",
                [
                    Edit(
                        "src/device",
                        "return borrow(device, detail::handle_of(detail::DefaultStream::per_thread));",
                        "thread_local const Stream own(device); return borrow(device, own.native());",
                    )
                ],
                [GoogleTest("Exit.IsCleanWithABufferInAThreadLocalThatWasMadeFirst")],
            ),
        ],
    ),
    Scenario(
        "forked-child",
        "A forked child drops a GPU buffer that it inherited.",
        [
            Guard(
                "The child's GPUs are marked as lost.",
                [Edit("src/device/cuda", "gpu.mark_lost();", ";")],
                [GoogleTest("ForkedChild.DropsWhatItInheritedAndLeavesTheParentsBytes")],
            ),
            Guard(
                "A free on a lost GPU does nothing.",
                [
                    Edit(
                        "src/pool/deallocator.cpp",
                        "|| pool_.backend.is_lost()) return; StreamContext* context",
                        ") return; StreamContext* context",
                    )
                ],
                [GoogleTest("ForkedChild.DropsWhatItInheritedAndLeavesTheParentsBytes")],
            ),
        ],
    ),
    Scenario(
        "offset-lost",
        "An imported buffer starts at its page, and not at its own bytes.",
        [
            Guard(
                "The import adds the offset.",
                [Edit("src/sharing", "base() + offer.offset", "base()")],
                [PythonTest("test_the_bytes_are_shared_and_outlive_the_exporter")],
            ),
        ],
    ),
    Scenario(
        "siblings",
        "Processes that may not trace each other share many small buffers.",
        [
            Guard(
                "Descriptors travel in the socket's messages.",
                [
                    Edit(
                        "src/sharing",
                        "cmsg_len = CMSG_LEN(sizeof(number))",
                        "cmsg_len = CMSG_LEN(0)",
                    )
                ],
                [PythonTest("test_the_bytes_are_shared_and_outlive_the_exporter")],
            ),
            Guard(
                "Imports from the same pages share one mapping.",
                [Edit("src/sharing", "return windows.get().find_or_make(key,", "return window; @")],
                [PythonTest("test_2000_rounds_leak_nothing_and_2000_imports_take_little_room")],
            ),
            Guard(
                "A view that goes during a capture is held for the work from before it.",
                [
                    Edit(
                        "src/sync",
                        "release_after_drain(std::unique_ptr<Custody>(cell), backend);",
                        "static_cast<void>(backend); delete cell;",
                    )
                ],
                [
                    GoogleTest(
                        "SharingGpus.AViewThatIsDroppedInACaptureIsHeldForTheWorkFromBeforeIt"
                    )
                ],
            ),
        ],
    ),
    Scenario(
        "dlpack-deleter",
        "A DLPack tensor is released twice, or never.",
        [
            Guard(
                "A capsule that no one consumed releases its tensor.",
                [Edit("python/bindings", "unused->deleter(unused);")],
                [PythonTest("test_each_export_is_released_once")],
            ),
            Guard(
                "A capsule that is consumed is renamed.",
                [Edit("python/bindings", "PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);")],
                [PythonTest("test_each_export_is_released_once")],
            ),
            Guard(
                "An import calls its producer's deleter.",
                [Edit("python/bindings", "managed->deleter(managed);", ";")],
                [PythonTest("test_each_import_is_released_once")],
            ),
        ],
    ),
    Scenario(
        "replayed-log",
        "Replaying a log loses its streams or its failures.",
        [
            Guard(
                "Streams are read as hexadecimal handles.",
                [Edit("src/trace", "table_->handle(rmm::kStream)", "0")],
                [
                    PythonTest(
                        "test_a_log_keeps_its_streams_and_failure_and_a_failed_replay_names_the_event"
                    )
                ],
            ),
            Guard(
                "A failure's pointer is not read, and '(nil)' is a pointer.",
                [
                    Edit(
                        "src/trace",
                        "if (action == Action::fail) return calls_.fail(size(rmm::kSize), call);",
                    ),
                    Edit("src/trace", 'text == "(nil)"', "false"),
                ],
                [
                    PythonTest(
                        "test_a_log_keeps_its_streams_and_failure_and_a_failed_replay_names_the_event"
                    )
                ],
            ),
            Guard(
                "A failed replay notes its event.",
                [Edit("src/trace", "ReplayFailure{at,", "ReplayFailure{0,")],
                [
                    PythonTest(
                        "test_a_log_keeps_its_streams_and_failure_and_a_failed_replay_names_the_event"
                    )
                ],
            ),
            Guard(
                "A failed replay fails the command.",
                [
                    Edit(
                        "python/memlane/_cli/replay.py",
                        'raise CommandError(f"{trace.file}:',
                        'CommandError(f"{trace.file}:',
                    )
                ],
                [
                    PythonTest(
                        "test_a_log_keeps_its_streams_and_failure_and_a_failed_replay_names_the_event"
                    )
                ],
            ),
        ],
    ),
    Scenario(
        "free-inside-allocate",
        "Python's collector frees buffers in the middle of an allocation.",
        [
            Guard(
                "The out-of-memory callback runs with no lock held.",
                [
                    Edit(
                        "src/pool",
                        "return (*callback)(shortage.bytes);",
                        "const PoolLock held(pool_); @",
                    )
                ],
                [PythonTest("test_the_collector_may_free_buffers_inside_an_allocation")],
            ),
        ],
    ),
]
