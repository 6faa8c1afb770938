#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <unordered_map>

#include "recording/format.hpp"
#include "trace/formats/formats.hpp"
#include "trace/formats/origins.hpp"
#include "trace/formats/pool_builder.hpp"
#include "trace/formats/wording.hpp"
#include "trace/limits.hpp"

namespace memlane::trace {
namespace {

namespace recording = detail::recording;
using recording::Kind;
using recording::Record;

class RecordingReader {
 public:
  RecordingReader(Input& input, Trace& trace) : input_(&input), trace_(&trace), origins_(trace) {}

  void read() && {
    try {
      read_header();
      read_records();
    } catch (const Flaw& flaw) {
      throw BadTrace(trace_->file + ": byte " + std::to_string(input_->offset()) + ": " +
                     flaw.what());
    }
    finish();
  }

 private:
  struct RecordedPool {
    std::string device;
    std::string kind;
    std::optional<std::uint64_t> limit;
    PoolBuilder builder;
  };
  struct Site {
    Frame frame;
    const Site* caller = nullptr;
    std::uint32_t stack = 0;  ///< 0 until an event needs it.
  };

  void read_header() {
    const std::string_view header = input_->peek(recording::kHeaderBytes);
    if (header.size() < recording::kHeaderBytes) throw Flaw("the recording stops in its header");
    if (!header.starts_with(recording::kMagic)) {
      throw Flaw("the recording's header is damaged, as by a copy that took it for text");
    }
    const auto version = static_cast<std::uint8_t>(header[recording::kMagic.size()]);
    if (version != recording::kVersion) {
      throw BadTrace(trace_->file + ": the recording is of version " + std::to_string(version) +
                     ", and this memlane reads version " + std::to_string(recording::kVersion) +
                     (version > recording::kVersion ? "; upgrade memlane" : ""));
    }
    input_->skip(recording::kHeaderBytes);
  }

  void read_records() {
    using Status = recording::Decoder::Status;
    recording::Decoder decoder;
    while (!ended_) {
      const std::string_view window = input_->peek(recording::kLongestRecord);
      std::string_view rest = window;
      const Status status = decoder.next(rest);
      if (status == Status::partial) return;
      if (status == Status::broken) return pass_zeros();
      if (status == Status::record) apply(decoder.record());
      input_->skip(window.size() - rest.size());
    }
    if (!input_->peek(1).empty()) throw Flaw("there is more after the recording's end");
  }

  /// A file system may leave zeros where a crash kept it from writing.
  void pass_zeros() {
    for (auto rest = input_->peek(1); !rest.empty(); rest = input_->peek(1)) {
      if (rest.find_first_not_of('\0') != std::string_view::npos) {
        throw Flaw("the record is damaged");
      }
      input_->skip(rest.size());
    }
  }

  template <typename Map>
  static typename Map::mapped_type& defined(Map& map, std::uint64_t id, const char* what) {
    const auto entry = map.find(id);
    if (entry == map.end()) throw Flaw(what + (" " + std::to_string(id)) + " is not defined");
    return entry->second;
  }

  void apply(const Record& record) {
    switch (record.kind) {
      case Kind::process: is_ring_ = record.is_ring != 0; return;
      case Kind::pool: return define_pool(record);
      case Kind::scope: return define_scope(record);
      case Kind::site: return define_site(record);
      case Kind::time:
      case Kind::context: return;
      case Kind::end: ended_ = true; return;
      default: return add_event(record, defined(pools_, record.pool, "pool"));
    }
  }

  void define_pool(const Record& record) {
    RecordedPool& pool = pools_[record.id];
    if (pools_.size() > kMostPools) {
      throw Flaw("more than the limit of " + std::to_string(kMostPools) + " pools");
    }
    pool.device = valid_utf8(record.text);
    pool.kind = valid_utf8(record.detail);
    pool.limit = record.bytes != 0 ? std::optional(record.bytes) : std::nullopt;
  }

  void define_scope(const Record& record) {
    std::string path;
    if (record.parent != 0) path = trace_->texts[defined(scopes_, record.parent, "scope")] + "/";
    path += record.text;
    path.resize(std::min(path.size(), kMostScopeBytes));
    scopes_.try_emplace(record.id, origins_.text(path));
  }

  void define_site(const Record& record) {
    const Site* caller = record.parent != 0 ? &defined(sites_, record.parent, "site") : nullptr;
    const Frame frame{.function = origins_.text(record.detail),
                      .file = origins_.text(record.text),
                      .line = static_cast<std::uint32_t>(record.line)};
    sites_.try_emplace(record.id, Site{frame, caller});
  }

  std::uint32_t stack_of(Site& site) {
    if (site.stack != 0) return site.stack;
    Stack frames;
    for (const Site* at = &site; at != nullptr && frames.size() < kMostStackFrames;
         at = at->caller) {
      frames.push_back(at->frame);
    }
    return site.stack = origins_.stack(frames);
  }

  std::uint32_t origin_of(const Record& record) {
    return origins_.origin(
        {.name = origins_.text(record.text),
         .scope = record.scope != 0 ? defined(scopes_, record.scope, "scope") : 0,
         .stack = record.site != 0 ? stack_of(defined(sites_, record.site, "site")) : 0});
  }

  Call call_of(const Record& record) {
    constexpr std::uint64_t kPerThreadStream = 2;
    constexpr std::uint64_t kLongest = std::numeric_limits<std::int64_t>::max();
    if (!start_ns_ && record.kind != Kind::live && record.kind != Kind::reserved) {
      start_ns_ = record.time_ns;
    }
    const std::uint64_t start = std::min(start_ns_.value_or(record.time_ns), record.time_ns);
    // A call with no stream goes with the default one. No native handle is odd.
    const std::uint64_t stream = record.stream == kPerThreadStream
                                     ? 2 * record.thread + 3
                                     : std::max(record.stream, recording::kDefaultStream);
    return {stream, static_cast<std::int64_t>(std::min(record.time_ns - start, kLongest))};
  }

  void add_event(const Record& record, RecordedPool& pool) {
    PoolBuilder& builder = pool.builder;
    const Call call = call_of(record);
    if (record.kind == Kind::reserved) return builder.reserve(record.bytes);
    if (record.kind == Kind::fail) {
      return builder.fail({record.bytes, record.available, pool.limit, origin_of(record)}, call);
    }
    if (record.kind == Kind::close) {
      for (const std::uint64_t address : builder.live_keys()) {
        builder.free(address, {builder.stream_of(*builder.find(address)), call.time_ns});
      }
      return;
    }
    Block* live = builder.find(record.address);
    if (record.kind == Kind::allocate || record.kind == Kind::live) {
      return add_block(record, call, builder, live);
    }
    if (live == nullptr) {
      ++strays_;
    } else if (record.kind == Kind::free) {
      builder.free(record.address, call);
    } else if (record.kind == Kind::use) {
      builder.use(record.address, call);
    } else {
      Origin renamed = trace_->origins[live->origin];
      renamed.name = origins_.text(record.text);
      live->origin = origins_.origin(renamed);
    }
  }

  void add_block(const Record& record, const Call& call, PoolBuilder& builder, const Block* live) {
    const Block block{
        .bytes = record.bytes,
        .address = record.address,
        .origin = origin_of(record),
        .alignment_log2 = static_cast<std::uint8_t>(std::countr_zero(record.alignment))};
    if (live != nullptr) builder.free(record.address, call);
    if (record.kind == Kind::live && live == nullptr) return builder.inherit(block, call);
    builder.allocate(block, call);
  }

  void finish() {
    std::map<std::string, unsigned> labels;
    for (auto& [id, recorded] : pools_) {
      if (recorded.builder.empty()) continue;
      PoolTrace& pool = trace_->pools.emplace_back(std::move(recorded.builder).finish());
      pool.device = recorded.device;
      pool.kind = recorded.kind;
      const bool is_own = pool.kind == (pool.device == "cpu" ? "host" : "device");
      pool.label = is_own ? pool.device : pool.device + " " + pool.kind;
      if (const unsigned count = ++labels[pool.label]; count > 1) {
        pool.label += " #" + std::to_string(count);
      }
    }
    if (trace_->pools.empty()) {
      const char* cause =
          ended_     ? ""
          : is_ring_ ? ": a ring is written only when a request fails or at a normal exit, and its "
                       "process was killed, called _exit or is still running"
                     : ": its process was killed, called _exit or has only just begun";
      throw BadTrace(trace_->file + ": the recording holds no events" + cause);
    }
    if (is_ring_) {
      trace_->notes.emplace_back("The recording is a ring's dump: it holds only the recent past.");
    }
    if (!ended_) {
      trace_->notes.emplace_back(
          "The recording has no end, so its process was killed or is still running. It is read up "
          "to its last whole record.");
    }
    if (strays_ != 0) {
      trace_->notes.push_back(
          "Left out, for naming a block that is not live: " + counted(strays_, "call") + ".");
    }
  }

  Input* input_;
  Trace* trace_;
  Origins origins_;
  std::map<std::uint64_t, RecordedPool> pools_;
  std::unordered_map<std::uint64_t, std::uint32_t> scopes_;
  std::unordered_map<std::uint64_t, Site> sites_;
  std::optional<std::uint64_t> start_ns_;
  std::uint64_t strays_ = 0;
  bool is_ring_ = false;
  bool ended_ = false;
};

}  // namespace

void read_recording(Input& input, Trace& trace) {
  trace.format = Format::memlane;
  trace.has_addresses = true;
  trace.has_times = true;
  RecordingReader(input, trace).read();
}

}  // namespace memlane::trace
