#include "recording/ring.hpp"

#include <array>
#include <utility>

namespace memlane::detail::recording {

void RecentPast::add(std::string_view piece) {
  pieces_.emplace_back(piece);
  size_ += piece.size();
  while (size_ - pieces_.front().size() >= capacity_) {
    forget(pieces_.front());
    size_ -= pieces_.front().size();
    pieces_.pop_front();
  }
}

void RecentPast::forget(std::string_view piece) {
  Decoder decoder;
  const Record& record = decoder.record();
  PoolBefore* pool = nullptr;
  for (std::string_view from = piece; decoder.next(piece) == Decoder::Status::record;
       from = piece) {
    const std::string_view bytes = from.substr(0, from.size() - piece.size());
    if (record.kind == Kind::pool) {
      pools_[record.id].definition = bytes;
    } else if (record.kind == Kind::scope || record.kind == Kind::site) {
      labels_ += bytes;
    } else if (record.kind == Kind::context) {
      pool = &pools_[record.pool];
    } else if (record.kind == Kind::close) {
      settle_all();
      pools_.erase(record.pool);
      pool = nullptr;
    } else if (pool != nullptr) {
      apply(record, *pool);
    }
  }
  settle_all();
  time_ns_ = record.time_ns;
}

inline void RecentPast::apply(const Record& event, PoolBefore& pool) {
  constexpr std::uint64_t kMixer = 0x9e3779b97f4a7c15;
  Young& young = young_[event.address * kMixer >> (64 - kYoungBits)];
  if (event.kind == Kind::allocate || event.kind == Kind::live) {
    settle(young);
    young = {&pool,
             event.address,
             {event.bytes, event.alignment, event.scope, event.site, event.thread, event.stream},
             event.text};
  } else if (event.kind == Kind::free && young.pool == &pool && young.address == event.address) {
    young.pool = nullptr;
  } else if (event.kind == Kind::free) {
    pool.blocks.erase(event.address);
  } else if (event.kind == Kind::reserved) {
    pool.reserved = event.bytes;
  } else if (event.kind == Kind::rename) {
    settle(young);
    const auto block = pool.blocks.find(event.address);
    if (block != pool.blocks.end()) block->second.name = event.text;
  }
}

inline void RecentPast::settle(Young& young) {
  if (young.pool == nullptr) return;
  std::exchange(young.pool, nullptr)->blocks[young.address] = {young.facts,
                                                               std::string(young.name)};
}

void RecentPast::settle_all() {
  for (Young& young : young_) settle(young);
}

void RecentPast::dump(Output& output) const {
  std::string before = labels_;
  Encoder encoder;
  std::array<char, kLongestRecord> room{};
  const auto append = [&](Kind kind, const Record& record) {
    before.append(room.data(), encoder.encode(kind, record, room.data()));
  };
  append(Kind::time, {.time_ns = time_ns_});
  for (const auto& [id, pool] : pools_) {
    before += pool.definition;
    Record context{.pool = id};
    append(Kind::context, context);
    append(Kind::reserved, {.bytes = pool.reserved});
    for (const auto& [address, held] : pool.blocks) {
      const Facts& block = held.facts;
      if (block.thread != context.thread || block.stream != context.stream) {
        context = {.pool = id, .thread = block.thread, .stream = block.stream};
        append(Kind::context, context);
      }
      append(Kind::live, {.address = address,
                          .bytes = block.bytes,
                          .alignment = block.alignment,
                          .scope = block.scope,
                          .site = block.site,
                          .text = held.name});
    }
  }
  output.write(before);
  for (const std::string& piece : pieces_) output.write(piece);
}

}  // namespace memlane::detail::recording
