// Checks that the checked build traps. A trap ruins its CUDA context, so each has a process.
#pragma once

#include <string>

namespace checks::traps {

/// In the child: makes the mistake "index" or "size". Returns 0 if that, and only that, trapped.
int provoke(const std::string& mistake);

/// Runs this program again, with `--trap` and each mistake.
void check();

}  // namespace checks::traps
