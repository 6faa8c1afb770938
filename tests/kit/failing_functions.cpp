// Stands in for the functions that a `Fault` can fail. Each passes its call on to the definition
// that it hides, which is the sanitizer's where there is one, so no check is lost. (That needs the
// sanitizer as a shared library.)
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <new>

#include "kit/faults.hpp"

namespace {

using memlane::testing::Failing;
using memlane::testing::must_fail;
using memlane::testing::Spared;

template <typename Signature>
Signature* hidden_definition(const char* symbol) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_NEXT, symbol));
}

/// `Form` only tells apart the forms that have the same parameters.
template <char Form, typename... Extra>
void* new_or_null(const char* symbol, std::size_t bytes, Extra... extra) {
  static auto* const next = hidden_definition<void*(std::size_t, Extra...)>(symbol);
  if (must_fail(Failing::allocation, "operator new")) return nullptr;
  const Spared spared;  // One form may call another.
  return next(bytes, extra...);
}

void* or_throw(void* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

using Nothrow = const std::nothrow_t&;

}  // namespace

// The hidden `operator delete` matches the hidden `operator new`.
// NOLINTBEGIN(misc-new-delete-overloads,readability-inconsistent-declaration-parameter-name)

void* operator new(std::size_t bytes) { return or_throw(new_or_null<'w'>("_Znwm", bytes)); }

void* operator new[](std::size_t bytes) { return or_throw(new_or_null<'a'>("_Znam", bytes)); }

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return or_throw(new_or_null<'w'>("_ZnwmSt11align_val_t", bytes, alignment));
}

void* operator new[](std::size_t bytes, std::align_val_t alignment) {
  return or_throw(new_or_null<'a'>("_ZnamSt11align_val_t", bytes, alignment));
}

void* operator new(std::size_t bytes, Nothrow tag) noexcept {
  return new_or_null<'w', Nothrow>("_ZnwmRKSt9nothrow_t", bytes, tag);
}

void* operator new[](std::size_t bytes, Nothrow tag) noexcept {
  return new_or_null<'a', Nothrow>("_ZnamRKSt9nothrow_t", bytes, tag);
}

void* operator new(std::size_t bytes, std::align_val_t alignment, Nothrow tag) noexcept {
  return new_or_null<'w', std::align_val_t, Nothrow>("_ZnwmSt11align_val_tRKSt9nothrow_t", bytes,
                                                     alignment, tag);
}

void* operator new[](std::size_t bytes, std::align_val_t alignment, Nothrow tag) noexcept {
  return new_or_null<'a', std::align_val_t, Nothrow>("_ZnamSt11align_val_tRKSt9nothrow_t", bytes,
                                                     alignment, tag);
}

// Only this program's own calls come to these three. A sanitizer maps memory before it can run
// instrumented code.
asm(".hidden mmap, mprotect, posix_memalign");

extern "C" void* mmap(void* address, std::size_t bytes, int protection, int flags, int descriptor,
                      off_t offset) noexcept {
  static auto* const next =
      hidden_definition<void*(void*, std::size_t, int, int, int, off_t)>("mmap");
  const bool gives_pages_back = protection == PROT_NONE && (flags & MAP_FIXED) != 0;
  if (!must_fail(gives_pages_back ? Failing::cleanup : Failing::system_call, "mmap")) {
    return next(address, bytes, protection, flags, descriptor, offset);
  }
  errno = ENOMEM;
  return MAP_FAILED;
}

extern "C" int mprotect(void* address, std::size_t bytes, int protection) noexcept {
  static auto* const next = hidden_definition<int(void*, std::size_t, int)>("mprotect");
  if (!must_fail(Failing::system_call, "mprotect")) return next(address, bytes, protection);
  errno = ENOMEM;
  return -1;
}

extern "C" int posix_memalign(void** pointer, std::size_t alignment, std::size_t bytes) noexcept {
  static auto* const next =
      hidden_definition<int(void**, std::size_t, std::size_t)>("posix_memalign");
  if (must_fail(Failing::system_call, "posix_memalign")) return ENOMEM;
  return next(pointer, alignment, bytes);
}

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*start)(void*), void* argument) noexcept {
  static auto* const next =
      hidden_definition<int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>(
          "pthread_create");
  if (must_fail(Failing::system_call, "pthread_create")) return EAGAIN;
  const Spared spared;
  return next(thread, attributes, start, argument);
}

// NOLINTEND(misc-new-delete-overloads,readability-inconsistent-declaration-parameter-name)
