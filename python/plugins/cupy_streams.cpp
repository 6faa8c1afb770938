#include "cupy_streams.hpp"

#include <atomic>

namespace memlane::plugins {
namespace {

constexpr std::uintptr_t kLegacyHandle = 1;
constexpr std::uintptr_t kPerThreadHandle = 2;

/// A reference that the pool holds. It may drop one on any thread and under another framework's
/// lock, where taking the GIL could deadlock, so it only hands the reference back.
struct Loan {
  nb::object object;
  Loan* next = nullptr;
};

constinit std::atomic<Loan*> returned_loans{nullptr};

std::shared_ptr<const void> lend(nb::handle object) {
  const auto hand_back = [](Loan* loan) {
    loan->next = returned_loans.load();
    while (!returned_loans.compare_exchange_weak(loan->next, loan)) {
    }
  };
  return std::shared_ptr<Loan>(new Loan{nb::borrow(object)}, hand_back);
}

void drop_returned_loans() {
  for (Loan* loan = returned_loans.exchange(nullptr); loan != nullptr;) {
    delete std::exchange(loan, loan->next);
  }
}

}  // namespace

CupyStreams::CupyStreams(const Device& device, nb::object owns_handle)
    : device_(device), owns_handle_(std::move(owns_handle)) {}

const std::shared_ptr<const CupyStream>& CupyStreams::find(nb::handle object) {
  if (latest_ != nullptr && latest_->object.is(object)) return latest_->stream;
  auto found = entries_.find(object.ptr());
  if (found == entries_.end()) {
    sweep();
    Entry entry = open(object);
    found = entries_.try_emplace(object.ptr(), std::move(entry)).first;
  }
  latest_ = &found->second;
  return latest_->stream;
}

CupyStreams::Entry CupyStreams::open(nb::handle object) const {
  const auto number = nb::cast<std::uintptr_t>(object.attr("ptr"));
  auto* handle = reinterpret_cast<NativeStream>(number);
  CupyStream stream;
  bool lent = false;
  if (number <= kLegacyHandle) {
    stream = {device_.default_stream(), CupyStream::Life::kept};
  } else if (number == kPerThreadHandle) {
    stream = {Stream::per_thread(device_), CupyStream::Life::per_thread};
  } else if (nb::cast<bool>(owns_handle_(object))) {
    stream = {Stream::borrow(device_, handle, lend(object)), CupyStream::Life::kept};
    lent = true;
  } else {
    stream = {Stream(handle), CupyStream::Life::foreign};
  }
  return {nb::borrow(object), std::make_shared<const CupyStream>(std::move(stream)), lent};
}

void CupyStreams::sweep() {
  latest_ = nullptr;
  {
    // Dropping an object runs Python code, which may come back here: so not while iterating.
    std::vector<Entry> dropped;
    dropped.reserve(entries_.size());
    for (auto place = entries_.begin(); place != entries_.end();) {
      Entry& entry = place->second;
      if (Py_REFCNT(entry.object.ptr()) > (entry.lent ? 2 : 1) || entry.stream.use_count() > 1) {
        ++place;
      } else {
        dropped.push_back(std::move(entry));
        place = entries_.erase(place);
      }
    }
  }
  drop_returned_loans();
}

std::vector<Stream> CupyStreams::kept() const {
  std::vector<Stream> streams;
  for (const auto& [object, entry] : entries_) {
    if (entry.stream->life == CupyStream::Life::kept) streams.push_back(entry.stream->stream);
  }
  return streams;
}

}  // namespace memlane::plugins
