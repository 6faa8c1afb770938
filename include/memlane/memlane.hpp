// The whole host API.
#pragma once

#include <memlane/any_tensor.hpp>
#include <memlane/device.hpp>
#include <memlane/device_memory.hpp>
#include <memlane/element_type.hpp>
#include <memlane/error.hpp>
#include <memlane/memory_resource.hpp>
#include <memlane/memory_view.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>
#include <memlane/tensor.hpp>
#include <memlane/tensor_view.hpp>
