# Each target installs what it lacks, then drives CMake through the presets in CMakePresets.json.

# For `make test`: release, asan, tsan or cpu-only.
PRESET ?= release
# Further arguments for CMake's configure step.
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# For `make run`.
TRACE ?= benchmarks/traces/gnn_minibatch.csv.gz
# For `make bench-transfers`, such as --only sweep --max-size 256M.
TRANSFER_FLAGS ?=

replay := build/bench/benchmarks/memlane_replay
transfers := build/bench/benchmarks/memlane_transfers

# ThreadSanitizer in g++ 13 and older cannot start under the address randomization of newer kernels.
ifeq ($(PRESET),tsan)
launcher := $(shell setarch -R true 2>/dev/null && echo setarch -R)
endif

.PHONY: help run test bench bench-transfers bench-smem lint format clean
.NOTPARALLEL:

help:
	@echo "make run              build, tour the API and replay a real trace on the best device"
	@echo "make test             build and run the tests (PRESET=release, asan, tsan or cpu-only)"
	@echo "make bench            replay every trace on memlane and its peers"
	@echo "make bench-transfers  time copies and fills beside the driver's"
	@echo "make bench-smem       check and time the shared-memory examples (sm_90 or later)"
	@echo "make lint             check the formatting and run the linters"
	@echo "make format           reformat the code"
	@echo "make clean            remove the build folders"

run:
	@scripts/setup.sh build
	cmake --preset bench $(CMAKE_FLAGS)
	cmake --build --preset bench --parallel $(JOBS)
	build/bench/examples/memlane_tour
	$(replay) --no-search --no-threads "$(TRACE)"

test:
	@scripts/setup.sh build test
	cmake --preset $(PRESET) $(CMAKE_FLAGS)
	cmake --build --preset $(PRESET) --parallel $(JOBS)
	$(launcher) ctest --preset $(PRESET) --parallel $(JOBS)

bench:
	@scripts/setup.sh build
	benchmarks/install_peers.sh
	cmake --preset bench $(CMAKE_FLAGS)
	cmake --build --preset bench --parallel $(JOBS)
	$(replay) --verify --json build/bench/replay.json benchmarks/traces/*.csv.gz

bench-transfers:
	@scripts/setup.sh build
	cmake --preset bench $(CMAKE_FLAGS)
	cmake --build --preset bench --parallel $(JOBS) --target memlane_transfers
	$(transfers) --json build/bench/transfers.json $(TRANSFER_FLAGS)

bench-smem:
	@scripts/setup.sh build
	cmake --preset bench $(CMAKE_FLAGS)
	cmake --build --preset bench --parallel $(JOBS) --target memlane_smem
	build/bench/examples/smem/memlane_smem

lint:
	@scripts/setup.sh build test format lint
	cmake --preset lint $(CMAKE_FLAGS)
	JOBS=$(JOBS) scripts/lint.sh check

format:
	@scripts/setup.sh format
	scripts/lint.sh format

clean:
	rm -rf build
