// clang-tidy 14 cannot parse an attribute before a namespace's name, which is where RMM puts it.
#pragma once

#include <rmm/detail/export.hpp>

#undef RMM_EXPORT
#define RMM_EXPORT
