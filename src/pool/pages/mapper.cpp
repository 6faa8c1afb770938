#include "pool/pages/mapper.hpp"

#include <cassert>
#include <utility>

namespace memlane::detail {

void Mapper::begin(PagedHeap& heap, MemorySource& source, Block& claimed,
                   std::size_t page_bytes) noexcept {
  assert(!has_work() && claimed.size % page_bytes == 0);
  heap_ = &heap;
  source_ = &source;
  claimed_ = &claimed;
  base_ = claimed.address;
  count_ = claimed.size / page_bytes;
  page_bytes_ = page_bytes;
}

void Mapper::run() noexcept {
  try {
    pages_.reserve(count_);
    while (pages_.size() != count_) add_page();
  } catch (...) {
    undo();
  }
}

void Mapper::add_page() {
  auto page = std::make_unique<Page>();
  page->mappings.reserve(1);
  page->handle = source_->create_page(page_bytes_);
  try {
    source_->map(base_ + pages_.size() * page_bytes_, page_bytes_, page->handle);
  } catch (...) {
    source_->release_page(page->handle);
    throw;
  }
  pages_.push_back(std::move(page));
}

void Mapper::undo() noexcept {
  for (; !pages_.empty(); pages_.pop_back()) {
    static_cast<void>(source_->unmap(base_ + (pages_.size() - 1) * page_bytes_, page_bytes_));
    source_->release_page(pages_.back()->handle);
  }
}

void Mapper::end() noexcept {
  pages_.clear();
  claimed_ = nullptr;
}

}  // namespace memlane::detail
