// The whole host API.
#pragma once

#include <memlane/device.hpp>
#include <memlane/error.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>
