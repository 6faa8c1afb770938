#pragma once

/// Marks what the shared library exports; everything else in it is hidden.
#define MEMLANE_API __attribute__((visibility("default")))
/// Hides a class that is nested in an exported one, and would otherwise be exported with it.
#define MEMLANE_HIDDEN __attribute__((visibility("hidden")))
