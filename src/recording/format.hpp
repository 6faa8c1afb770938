// The file format of recordings, both ways. `docs/trace-format.md` describes it. This header stands
// alone, so that a reader needs nothing else of the library.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace memlane::detail::recording {

/// A file starts with these bytes, and then one byte for its version.
inline constexpr std::string_view kMagic = "\x89memlane\r\n\x1a";
inline constexpr std::uint8_t kVersion = 1;
inline constexpr std::size_t kHeaderBytes = kMagic.size() + 1;

/// Longer texts are cut when written.
inline constexpr std::size_t kLongestText = 1024;
/// No record is longer, in any version.
inline constexpr std::size_t kLongestRecord = 4096;

inline constexpr std::uint64_t kNoStream = 0;
inline constexpr std::uint64_t kDefaultStream = 1;

/// Beside each kind, the fields of `Record` that it sets.
enum class Kind : std::uint8_t {
  process = 1,  ///< id (the process's), epoch_ns, is_ring, text (its command)
  pool,         ///< id, bytes (its limit, or zero), text (device), detail (kind of memory)
  scope,        ///< id, parent, text (its own tag)
  site,         ///< id, parent (its caller), line, text (file), detail (function)
  time,         ///< time_ns
  context,      ///< pool, thread, stream
  allocate,     ///< address, bytes, alignment, scope, site, text (name)
  free,         ///< address
  use,          ///< address
  fail,         ///< bytes, alignment, scope, site, text (name), available
  reserved,     ///< bytes
  rename,       ///< address, text (name)
  live,         ///< As `allocate`, for a block that is older than the first event.
  close,        ///< The pool is gone, and its blocks with it.
  end,          ///< The file is complete.
};

struct Record {
  Kind kind = Kind::end;
  // These four stay as the last `time` and `context` left them, and hold for every event.
  std::uint64_t time_ns = 0;  ///< Since the recording began.
  std::uint64_t pool = 0;
  std::uint64_t thread = 0;
  std::uint64_t stream = kNoStream;

  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint64_t alignment = 1;
  std::uint64_t scope = 0;  ///< Zero for none, as are `site` and `parent`.
  std::uint64_t site = 0;
  std::uint64_t available = 0;  ///< Free on the device, outside the pool.
  std::uint64_t id = 0;
  std::uint64_t parent = 0;
  std::uint64_t line = 0;
  std::uint64_t epoch_ns = 0;
  std::uint64_t is_ring = 0;
  std::string_view text = {};  ///< Any bytes.
  std::string_view detail = {};
};

/// Visits the fields of a record of `kind` in their order in the file. False for an unknown kind.
template <typename AnyRecord, typename Fields>
[[gnu::always_inline]] inline bool visit_fields(Kind kind, AnyRecord& record, Fields& fields) {
  const auto request = [&] {
    fields.number(record.bytes);
    fields.power(record.alignment);
    fields.number(record.scope);
    fields.number(record.site);
    fields.text(record.text);
  };
  switch (kind) {
    case Kind::process:
      fields.number(record.id);
      fields.number(record.epoch_ns);
      fields.number(record.is_ring);
      fields.text(record.text);
      return true;
    case Kind::pool:
      fields.number(record.id);
      fields.number(record.bytes);
      fields.text(record.text);
      fields.text(record.detail);
      return true;
    case Kind::scope:
      fields.number(record.id);
      fields.number(record.parent);
      fields.text(record.text);
      return true;
    case Kind::site:
      fields.number(record.id);
      fields.number(record.parent);
      fields.number(record.line);
      fields.text(record.text);
      fields.text(record.detail);
      return true;
    case Kind::time: fields.number(record.time_ns); return true;
    case Kind::context:
      fields.number(record.pool);
      fields.number(record.thread);
      fields.number(record.stream);
      fields.last_address = 0;
      return true;
    case Kind::allocate:
    case Kind::live:
      fields.address(record.address);
      request();
      return true;
    case Kind::free:
    case Kind::use: fields.address(record.address); return true;
    case Kind::fail:
      request();
      fields.number(record.available);
      return true;
    case Kind::reserved: fields.number(record.bytes); return true;
    case Kind::rename:
      fields.address(record.address);
      fields.text(record.text);
      return true;
    case Kind::close:
    case Kind::end: return true;
  }
  return false;
}

/// Each record starts with its kind, and the length of the rest in two bytes, low byte first.
inline constexpr std::size_t kPrefixBytes = 3;

class Encoder {
 public:
  /// Writes a record at `out`, which has room for `kLongestRecord` bytes, and returns its end.
  [[gnu::always_inline]] char* encode(Kind kind, const Record& record, char* out) noexcept {
    Fields fields{out + kPrefixBytes, last_address_};
    visit_fields(kind, record, fields);
    last_address_ = fields.last_address;
    const auto length = static_cast<std::size_t>(fields.at - out) - kPrefixBytes;
    out[0] = static_cast<char>(kind);
    out[1] = static_cast<char>(length & 0xff);
    out[2] = static_cast<char>(length >> 8);
    return fields.at;
  }

 private:
  struct Fields {
    char* at;
    std::uint64_t last_address;

    void number(std::uint64_t value) noexcept {
      for (; value >= 0x80; value >>= 7) *at++ = static_cast<char>(value | 0x80);
      *at++ = static_cast<char>(value);
    }
    void power(std::uint64_t value) noexcept {
      number(static_cast<std::uint64_t>(std::countr_zero(value)));
    }
    void address(std::uint64_t value) noexcept {
      const std::uint64_t step = value - last_address;
      last_address = value;
      number(step << 1 ^ (0 - (step >> 63)));
    }
    void text(std::string_view value) noexcept {
      const std::size_t size = value.size() < kLongestText ? value.size() : kLongestText;
      number(size);
      if (size != 0) std::memcpy(at, value.data(), size);
      at += size;
    }
  };

  std::uint64_t last_address_ = 0;
};

/// Reads the records that follow a file's header, from any bytes. It checks each record's form, not
/// whether the records agree with each other.
class Decoder {
 public:
  enum class Status : std::uint8_t {
    record,   ///< `record()` is the next one.
    skipped,  ///< A kind that a later release added.
    partial,  ///< The input ends before the record does, and is left as it was.
    broken,   ///< No writer makes these bytes. The input is left as it was.
  };

  /// Takes one record off the front of `input`.
  [[nodiscard]] Status next(std::string_view& input) noexcept {
    if (input.size() < kPrefixBytes) return Status::partial;
    const auto byte = [&](std::size_t at) { return static_cast<std::uint8_t>(input[at]); };
    const std::size_t size = kPrefixBytes + (byte(1) | std::size_t{byte(2)} << 8);
    if (byte(0) == 0 || size > kLongestRecord) return Status::broken;
    if (input.size() < size) return Status::partial;
    Fields fields{input.data() + kPrefixBytes, input.data() + size, last_address_};
    record_.kind = static_cast<Kind>(byte(0));
    const bool is_known = visit_fields(record_.kind, record_, fields);
    if (fields.is_broken) return Status::broken;
    last_address_ = fields.last_address;
    input.remove_prefix(size);
    return is_known ? Status::record : Status::skipped;
  }

  /// Its texts point into the input. Fields that its kind does not set keep earlier values.
  [[nodiscard]] const Record& record() const noexcept { return record_; }

 private:
  struct Fields {
    const char* at;
    const char* end;
    std::uint64_t last_address;
    bool is_broken = false;

    void number(std::uint64_t& value) noexcept {
      std::uint64_t sum = 0;
      for (unsigned shift = 0; at != end && shift < 64; shift += 7) {
        const auto byte = static_cast<std::uint8_t>(*at++);
        if (shift == 63 && byte > 1) break;
        sum |= std::uint64_t{byte & 0x7fU} << shift;
        if (byte < 0x80) {
          value = sum;
          return;
        }
      }
      value = 0;
      is_broken = true;
    }
    void power(std::uint64_t& value) noexcept {
      number(value);
      is_broken = is_broken || value > 63;
      value = std::uint64_t{1} << (value & 63);
    }
    void address(std::uint64_t& value) noexcept {
      number(value);
      value = last_address += value >> 1 ^ (0 - (value & 1));
    }
    void text(std::string_view& value) noexcept {
      std::uint64_t size = 0;
      number(size);
      is_broken = is_broken || size > static_cast<std::uint64_t>(end - at);
      value = {at, is_broken ? 0 : size};
      at += value.size();
    }
  };

  Record record_;
  std::uint64_t last_address_ = 0;
};

}  // namespace memlane::detail::recording
