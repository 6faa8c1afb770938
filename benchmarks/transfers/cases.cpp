#include "transfers/cases.hpp"

#include <numeric>
#include <random>

#include <memlane/batch.hpp>
#include <memlane/pool.hpp>
#include <memlane/raw.hpp>
#include <memlane/strided_view.hpp>

#include "transfers/scratch_file.hpp"

namespace memlane::bench::transfers {
namespace {

constexpr std::size_t kLargestRawCopy = kMiB;
/// Smaller samples of managed memory rely on the whole region having been made resident.
constexpr std::size_t kLeastPrefetchBytes = kMiB;

/// The two ends of a case, and the slices of them that the current sample uses.
struct Ends {
  Ends(Workspace& space, Direction way)
      : peer(space.peer()),
        stream(space.stream()),
        direction(way),
        source(space.random(way.from)),
        destination(space.destination(way)) {}

  void advance(std::size_t source_bytes, std::size_t destination_bytes) {
    from = source.next(source_bytes);
    to = destination.next(destination_bytes);
  }

  Peer& peer;
  const Stream& stream;
  Direction direction;
  Region& source;
  Region& destination;
  Slice from;
  Slice to;
};

/// A copy that has the peer's route alone.
Case peer_copy(const std::shared_ptr<Ends>& ends, std::size_t bytes) {
  Case work = {name_of(ends->direction), bytes};
  work.advance = [=] { ends->advance(bytes, bytes); };
  work.pieces = [=] { return std::vector<Piece>{{ends->to.data, ends->from.data, bytes}}; };
  work.before_sample = [=] {
    if (bytes < kLeastPrefetchBytes) return;
    const auto [from, to] = ends->direction;
    if (from == MemoryKind::managed) ends->peer.make_resident(ends->from.data, bytes);
    if (to == MemoryKind::managed) ends->peer.make_resident(ends->to.data, bytes);
  };
  const auto copy = [=] {
    ends->peer.queue_copy(ends->to.data, ends->from.data, bytes, ends->direction);
    ends->peer.synchronize();
  };
  work.routes.push_back({ends->peer.name(), true, copy});
  return work;
}

/// Pageable memory is given as a bare pointer, as a caller would have it.
void copy_blocking(const Ends& ends, std::size_t bytes) {
  if (ends.direction.from == MemoryKind::host) {
    ends.destination.view.copy_from_host(ends.from.data, ends.to.offset, bytes);
  } else if (ends.direction.to == MemoryKind::host) {
    ends.source.view.copy_to_host(ends.to.data, ends.from.offset, bytes);
  } else {
    ends.destination.view.copy_from(ends.source.view, ends.from.offset, ends.to.offset, bytes);
  }
}

Task start_copy(const Ends& ends, std::size_t bytes) {
  const MemoryView& source = ends.source.view;
  const MemoryView& destination = ends.destination.view;
  if (ends.direction.from == MemoryKind::host) {
    return destination.copy_from_host_async(ends.from.data, ends.to.offset, bytes);
  }
  if (ends.direction.to == MemoryKind::host) {
    return source.copy_to_host_async(ends.to.data, ends.from.offset, bytes);
  }
  return destination.copy_from_async(source, ends.from.offset, ends.to.offset, bytes);
}

/// Copies between slots that are drawn at random, listed in the form that each route takes.
struct Batch : Ends {
  static constexpr std::size_t kSlotBytes = 2 * kBatchCopyBytes;
  static constexpr std::size_t kOddShift = 128;

  struct Placement {
    std::size_t to;
    std::size_t from;
    std::size_t bytes;
  };

  Batch(Workspace& space, Direction way, BatchShape shape) : Ends(space, way) {
    const std::size_t count = std::min(kBatchCopies, space.max_size() / (2 * kSlotBytes));
    std::mt19937_64 random(count);
    std::vector<std::size_t> from_slots(2 * count);
    std::iota(from_slots.begin(), from_slots.end(), 0);
    std::vector<std::size_t> to_slots = from_slots;
    std::ranges::shuffle(from_slots, random);
    std::ranges::shuffle(to_slots, random);
    span_bytes = to_slots.size() * kSlotBytes;
    for (std::size_t at = 0; at < count; ++at) {
      Placement copy = {to_slots[at] * kSlotBytes, from_slots[at] * kSlotBytes, kBatchCopyBytes};
      if (shape == BatchShape::odd) {
        copy.to += random() % kOddShift;
        copy.from += random() % kOddShift;
        copy.bytes = 1 + random() % (kSlotBytes - kOddShift);
      }
      placements.push_back(copy);
      total_bytes += copy.bytes;
    }
  }

  void list_next_copies() {
    advance(span_bytes, span_bytes);
    lists = {};
    raw_copies.clear();
    view_copies.clear();
    for (const Placement& copy : placements) {
      lists.to.push_back(to.data + copy.to);
      lists.from.push_back(from.data + copy.from);
      lists.bytes.push_back(copy.bytes);
      raw_copies.push_back({to.data + copy.to, from.data + copy.from, copy.bytes});
      view_copies.push_back({destination.view.view(to.offset + copy.to, copy.bytes),
                             source.view.view(from.offset + copy.from, copy.bytes)});
    }
  }

  std::vector<Placement> placements;
  std::size_t span_bytes = 0;
  std::size_t total_bytes = 0;
  CopyList lists;
  std::vector<raw::Copy> raw_copies;
  std::vector<Copy> view_copies;
};

}  // namespace

std::string name_of(Direction direction) {
  const auto name = [](MemoryKind kind) {
    return kind == MemoryKind::host ? "pageable" : to_string(kind);
  };
  return name(direction.from) + "->" + name(direction.to);
}

Case copy_case(Workspace& space, Direction direction, std::size_t bytes) {
  const auto ends = std::make_shared<Ends>(space, direction);
  Case work = peer_copy(ends, bytes);
  work.routes.push_back({"memlane", false, [=] { copy_blocking(*ends, bytes); }});
  const auto copy_raw = [=] {
    raw::memcpy_async(ends->to.data, ends->from.data, bytes, ends->stream);
    ends->stream.synchronize();
  };
  if (bytes <= kLargestRawCopy) work.routes.push_back({"raw", false, copy_raw});
  return work;
}

Case task_case(Workspace& space, Direction direction, std::size_t bytes) {
  const auto ends = std::make_shared<Ends>(space, direction);
  Case work = peer_copy(ends, bytes);
  work.routes.push_back({"memlane", false, [=] { start_copy(*ends, bytes).wait(); }});
  return work;
}

Case fill_case(Workspace& space, std::size_t value_bytes, std::size_t bytes) {
  std::vector<std::byte> value(value_bytes);
  for (std::size_t at = 0; at < value_bytes; ++at) value[at] = std::byte(0x5b + 37 * at);
  const Pattern pattern = Pattern::from_bytes(value);
  const std::byte first = value[0];
  bytes -= bytes % value_bytes;

  Peer& peer = space.peer();
  Region& region = space.scratch(MemoryKind::device);
  const auto to = std::make_shared<Slice>();
  Case work = {value_bytes == 1 ? "byte fill" : std::to_string(value_bytes) + "-byte fill", bytes};
  work.advance = [=, &region] { *to = region.next(bytes); };
  work.pieces = [=] { return std::vector<Piece>{{to->data, nullptr, bytes}}; };
  const auto peer_fill = [=, &peer] {
    peer.queue_fill(to->data, first, bytes);
    peer.synchronize();
  };
  const auto fill = [=, &region] {
    if (value_bytes == 1) return region.view.fill(first, to->offset, bytes);
    region.view.fill_pattern(pattern, to->offset, bytes);
  };
  work.routes = {{peer.name(), true, peer_fill, {first}}, {"memlane", false, fill, value}};
  return work;
}

Case batch_case(Workspace& space, Direction direction, BatchShape shape) {
  const auto batch = std::make_shared<Batch>(space, direction, shape);
  Case work = {name_of(direction) + (shape == BatchShape::odd ? ", odd" : ""), batch->total_bytes};
  work.advance = [=] { batch->list_next_copies(); };
  work.pieces = [=] {
    std::vector<Piece> pieces;
    for (const Batch::Placement& copy : batch->placements) {
      pieces.push_back({batch->to.data + copy.to, batch->from.data + copy.from, copy.bytes});
    }
    return pieces;
  };
  const auto peer_loop = [=] {
    for (const raw::Copy& copy : batch->raw_copies) {
      batch->peer.queue_copy(copy.to, copy.from, copy.bytes, direction);
    }
    batch->peer.synchronize();
  };
  const auto peer_batch = [=] {
    batch->peer.queue_batch(batch->lists);
    batch->peer.synchronize();
  };
  const auto raw_batch = [=] {
    raw::memcpy_batch_async(batch->raw_copies, batch->stream);
    batch->stream.synchronize();
  };
  const std::string peer = batch->peer.name();
  work.routes.push_back({peer + " loop", true, peer_loop});
  if (batch->peer.has_batch_call()) work.routes.push_back({peer + " batch", true, peer_batch});
  work.routes.push_back({"memlane", false, [=] { copy_batch(batch->view_copies); }});
  work.routes.push_back({"raw", false, raw_batch});
  return work;
}

Case strided_case(Workspace& space, Direction direction, Rows rows) {
  const auto ends = std::make_shared<Ends>(space, direction);
  const std::size_t bytes = rows.count * rows.bytes;
  const std::size_t source_bytes = rows.count * rows.pitch;
  Case work = {name_of(direction) + ", rows of " + size_text(rows.bytes), bytes};
  work.advance = [=] { ends->advance(source_bytes, bytes); };
  work.pieces = [=] {
    std::vector<Piece> pieces(rows.count);
    for (std::size_t at = 0; at < rows.count; ++at) {
      pieces[at] = {ends->to.data + at * rows.bytes, ends->from.data + at * rows.pitch, rows.bytes};
    }
    return pieces;
  };
  const auto peer_rows = [=] {
    ends->peer.queue_rows(ends->to.data, ends->from.data, rows, direction);
    ends->peer.synchronize();
  };
  const auto copy_rows = [=] {
    const MemoryView from = ends->source.view.view(ends->from.offset, source_bytes);
    const MemoryView to = ends->destination.view.view(ends->to.offset, bytes);
    StridedView::pitched(to, rows.bytes, {rows.count, rows.bytes})
        .copy_from(StridedView::pitched(from, rows.bytes, {rows.count, rows.pitch}));
  };
  work.routes = {{ends->peer.name(), true, peer_rows}, {"memlane", false, copy_rows}};
  return work;
}

Case pinned_case(Workspace& space, std::size_t bytes) {
  Peer& peer = space.peer();
  const auto held = std::make_shared<std::shared_ptr<void>>();
  const auto from_peer = [=, &peer] { *held = peer.allocate_pinned(bytes); };
  const auto from_new_pool = [=, device = space.device()] {
    const Pool pool(device, {.kind = MemoryKind::pinned});
    *held = {pool.allocate(bytes), [pool](void* block) { pool.deallocate(block); }};
  };
  Case work = {"get pinned", bytes};
  work.routes = {{peer.name(), true, from_peer}, {"memlane", false, from_new_pool}};
  work.after_sample = [=, &peer] {
    const std::shared_ptr<void> memory = std::move(*held);
    const auto* first = static_cast<const std::byte*>(memory.get());
    if (!peer.is_pinned(first) || !peer.is_pinned(first + bytes - 1)) {
      throw std::runtime_error("the memory is not pinned");
    }
  };
  work.rounds = 5;
  work.seconds_per_route = 1;
  return work;
}

Case file_case(Workspace& space, const std::filesystem::path& folder, std::size_t bytes) {
  const auto ends = std::make_shared<Ends>(space, Direction{MemoryKind::host, MemoryKind::device});
  const std::span staging(space.scratch(MemoryKind::host).next(bytes).data, bytes);
  const std::byte* contents = ends->source.next(bytes).data;
  const auto file = std::make_shared<ScratchFile>(folder);
  file->write({contents, bytes});

  Case work = {"file->device", bytes};
  work.advance = [=] { ends->to = ends->destination.next(bytes); };
  work.pieces = [=] { return std::vector<Piece>{{ends->to.data, contents, bytes}}; };
  const auto read_and_copy = [=] {
    file->read(staging);
    ends->peer.copy_now(ends->to.data, staging.data(), bytes);
  };
  const auto copy_file = [=] {
    ends->destination.view.copy_from_file(file->path(), 0, ends->to.offset, bytes);
  };
  work.routes = {{ends->peer.name(), true, read_and_copy}, {"memlane", false, copy_file}};
  work.rounds = 3;
  work.seconds_per_route = 1.8;
  return work;
}

}  // namespace memlane::bench::transfers
