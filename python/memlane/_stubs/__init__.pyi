# The types of `memlane._core`, by topic. There is no such package at run time.
