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

RecentPast::PoolBefore& RecentPast::pool_before(std::uint64_t id) {
  return pools_.try_emplace(id, &nodes_).first->second;
}

void RecentPast::forget(std::string_view piece) {
  Decoder decoder;
  const Record& record = decoder.record();
  PoolBefore* pool = nullptr;
  for (std::string_view from = piece; decoder.next(piece) == Decoder::Status::record;
       from = piece) {
    const std::string_view bytes = from.substr(0, from.size() - piece.size());
    if (record.kind == Kind::pool) {
      pool_before(record.id).definition = bytes;
    } else if (record.kind == Kind::scope || record.kind == Kind::site) {
      labels_ += bytes;
    } else if (record.kind == Kind::context) {
      pool = &pool_before(record.pool);
    } else if (pool == nullptr) {
      continue;
    } else if (record.kind == Kind::allocate || record.kind == Kind::live) {
      pool->blocks.insert_or_assign(record.address,
                                    Held{record.bytes, record.alignment, record.scope, record.site,
                                         record.thread, record.stream, std::string(record.text)});
    } else if (record.kind == Kind::free) {
      pool->blocks.erase(record.address);
    } else if (record.kind == Kind::reserved) {
      pool->reserved = record.bytes;
    } else if (record.kind == Kind::rename) {
      const auto block = pool->blocks.find(record.address);
      if (block != pool->blocks.end()) block->second.name = record.text;
    } else if (record.kind == Kind::close) {
      pools_.erase(record.pool);
      pool = nullptr;
    }
  }
  time_ns_ = record.time_ns;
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
    for (const auto& [address, block] : pool.blocks) {
      if (block.thread != context.thread || block.stream != context.stream) {
        context = {.pool = id, .thread = block.thread, .stream = block.stream};
        append(Kind::context, context);
      }
      append(Kind::live, {.address = address,
                          .bytes = block.bytes,
                          .alignment = block.alignment,
                          .scope = block.scope,
                          .site = block.site,
                          .text = block.name});
    }
  }
  output.write(before);
  for (const std::string& piece : pieces_) output.write(piece);
}

}  // namespace memlane::detail::recording
