"""The sections of docs/performance.md, each made from one part of the results."""
