"""What follows a task, and the threads that tasks take."""

from model import Edit, GoogleTest, Guard, Scenario

SCENARIOS = [
    Scenario(
        "kernel-races-copy",
        "A kernel runs ahead of the copy that was queued before it.",
        [
            Guard(
                "A call that needs a host thread returns only once its task has ended.",
                [
                    Edit(
                        "src/transfer/start.cpp",
                        "!request.options.background && streams.any_on_gpu()",
                        "false",
                    )
                ],
                [GoogleTest("LaterWork.AnEventFollowsEveryTask/cuda_device")],
            ),
            Guard(
                "With no stream named, the other buffers' streams wait for the task.",
                [Edit("src/transfer/start.cpp", "if (gpu != nullptr) gpu->", "if (false) gpu->")],
                [
                    GoogleTest(
                        "LaterGpuWork.FollowsOnTheOtherBuffersStreamWhenNoneIsNamed/cuda_device"
                    )
                ],
            ),
        ],
    ),
    Scenario(
        "thread-storm",
        "Each callback that has to wait gets a thread.",
        [
            Guard(
                "Beyond a few, a thread is added only at a standstill.",
                [Edit("src/transfer/background.cpp", "threads_ <= kUsualThreads", "true")],
                [GoogleTest("CallbackThreads.AreFewWhenTheCallbacksTakeTurns")],
            ),
        ],
    ),
]
