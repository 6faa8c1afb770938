"""Each part's JSON, with round numbers that were never measured."""

import copy

GIB = 1 << 30
H100 = {
    "device": "cuda:0",
    "model": "NVIDIA H100 80GB HBM3",
    "driver": "1.2",
    "cpu": "Some CPU",
    "cores": "16",
    "build": "GNU 12, Release",
}
H200 = H100 | {"model": "NVIDIA H200"}
CPU = {"device": "cpu", "model": "Host of an H100", "cores": "2", "build": "GNU 12, Release"}


def allocator(name, ns, ratio, missing=None):
    figures = {
        "warm_ns_per_call": ns,
        "cold_ns_per_call": 10 * ns,
        "reserved_over_live": ratio,
        "least_limit_over_live": 1.25,
    }
    details = {"page_moves_per_warm_pass": 0, "reserved_check": {"agrees": name == "memlane"}}
    runs = {
        "under_limit": {"completes": False},
        "verified": {"tags_checked": 5, "peak_reserved_bytes": 2 * GIB},
        "verified_under_limit": {"tags_checked": 6, "peak_reserved_bytes": GIB},
    }
    point = {"ns_per_call": ns, "complete": name == "memlane"}
    count = {"blocks": 1000, "instructions_per_call": 3 * ns, "instructions_from": "callgrind"}
    case = {"allocations": 1000, "largest_bytes": GIB, "most_live_bytes": 4 * GIB}
    return {
        "name": name,
        "version": f"{name} 1",
        "missing": missing,
        "replays": [{"trace": "one", **figures, "details": details, **runs}],
        "geometric_means": figures,
        "million_calls_per_second": {"1": 1000 / ns, "8": 2000 / ns},
        "live_blocks": [point | count],
        "random_sizes": [
            point | case | {"reserved_over_live": 1.25 if name == "memlane" else None}
        ],
    }


def transfer(group, case, peer_s, own_s, peer="driver"):
    routes = [
        {"name": peer, "peer": True, "seconds": peer_s},
        {"name": "memlane", "peer": False, "seconds": own_s},
    ]
    point = {"group": group, "case": case, "bytes": GIB, "routes": routes}
    return point | {"speedup": peer_s / own_s, "behind": own_s > peer_s}


def contenders(*figures):
    return dict(zip(("memlane", "default", "expandable"), figures))


REPLAY = {
    "format": "memlane_replay",
    "version": 2,
    "machine": H100,
    "traces": [{"streams": 1}],
    "allocators": [
        allocator("memlane", 100, 1.5),
        allocator("rmm", 200, None),
        allocator("torch", 1, 1, "not built"),
    ],
}
KERNEL = {"ms": 0.25, "by_hand_ms": 0.5, "registers": 32, "by_hand_registers": 40}
REPLAY_PARTS = ("replay", "least-limit", "verify", "live-blocks", "random-sizes")
COPIES = ("tensor_to_gpu", "model_to_gpu", "tensor_to_cpu", "pin_memory")
DATA = dict.fromkeys(REPLAY_PARTS, REPLAY) | {
    "transfers": {
        "format": "memlane_transfers",
        "version": 2,
        "machine": H100,
        "idle_cores": 0.0025,
        "points": [
            transfer("sweep", "pageable->device", 0.1, 0.02),
            transfer("sweep", "device->pageable", 0.05, 0.1),
            transfer("batch", "pinned->device", 0.03, 0.001, "driver loop"),
            transfer("file", "file->device", 1, 0.5),
        ],
    },
    "diagnostics": {"switched off": 40, "guard mode": 45000},
    "smem": {
        "kernels": dict.fromkeys(
            ("the transpose", "the matrix product", "the TMA product"), KERNEL
        ),
        "transpose_gb_s": 2000,
        "percent_of_copy": 90,
    },
    "replay-scale": [
        {"format": "CSV", "events": 1000, "wall_s": 2, "cpu_s": 1, "peak_memory_bytes": GIB}
    ],
    "torch-workloads": {
        "gpt2_train": {
            "step_s": contenders([0.01, 0.03], [0.05], [0.01]),
            "peaks": contenders(*({"live": GIB, "reserved": n * GIB} for n in (1, 2, 3))),
            "largest_batch": contenders(9, 0, 8),
        }
    },
    "torch-copies": dict.fromkeys(COPIES, contenders([0.1, 0.2, 9], [0.8])),
    "torch-checkpoints": {
        "rows": [
            {
                "case": "load_file",
                "checkpoint": "many",
                "place": "cached",
                "bytes": 6e9,
                "seconds": {"pytorch": [3], "memlane": [0.3, 0.2]},
                "errors": {"instanttensor": "it is not installed"},
            }
        ],
        "direct_read_gb_s": 4,
    },
    "cupy-calls": {
        "results": [
            {"call": "empty", "nanoseconds": {"memlane": own, "cupy": 400}} for own in (300, 100)
        ]
    },
    "any-program": {
        "figures": [{"case": "A pair", "unit": "µs", "alone": 60, "shim": 2}],
        "checks": [
            {"case": "PyTorch", "outcome": "the same bits"},
            {"case": "CuPy", "outcome": "**other bits**"},
        ],
    },
    "cupy-phases": {
        name: {
            "peak_reserved_bytes": reserved * GIB,
            "larger_phase_bytes": 2 * GIB,
            "own_peak_reserved_bytes": 8 * GIB,
            "emptied_peak_reserved_bytes": 4 * GIB,
            "memlane_limited_bytes": 2.25 * GIB,
            "memlane_emptied_bytes": 2.5 * GIB,
        }
        for name, reserved in (("models", 2.125), ("random", 3))
    }
    | {
        "turn_ms": {
            way: {"torch": each, "cupy": 10 * each}
            for each, way in enumerate(("roomy", "limited", "own_emptied", "emptied"), 1)
        }
    },
    "torch-spill": {
        "activations": {
            "floor_ms": 40,
            "same_bits": True,
            "unlimited": {"step_ms": 10, "small_steps_ms": [4, 4]},
            "spill": {
                "step_ms": 50,
                "small_steps_ms": [8, 5],
                "off_gpu_bytes": GIB,
                "host_bytes": 2 * GIB,
            },
            "peers": {"other": {"step_ms": 90}},
        },
        "fits": {
            "floor_ms": 20,
            "same_bits": True,
            "unlimited": {"step_ms": 20, "steps_ms": [10, 20, 30]},
            "spill": {"step_ms": 24, "steps_ms": [11, 24, 33], "off_gpu_bytes": 0, "host_bytes": 0},
            "peers": {},
        },
    },
    "pages": {
        "grow": {
            "in_place_s": 1,
            "in_place_peak_over_final": 1,
            "by_doubling_s": 2,
            "by_doubling_peak_over_final": 1.5,
        },
        "pause": {
            "paused_gib": 16,
            "pinned_down_gb_s": 50,
            "pinned_up_gb_s": 40,
            "pause_s": [6, 1, 2],
            "resume_s": [3, 4, 5],
            "pause_over_pinned": [0.1, 0.9, 0.8],
            "resume_over_pinned": [0.5, 0.6, 0.7],
            "share_free_to_another_process": 1,
            "graph_gives_same_bits": False,
        },
        "spill": {"same_result": True, "spilling_s": 2, "unlimited_s": 1},
    },
}


def record(part, machine=H100, status="ok"):
    data = copy.deepcopy(DATA[part])
    return {"part": part, "machine": machine, "date": "2000-01-02", "status": status, "data": data}
