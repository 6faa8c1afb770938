"""What `memlane report` says of a trace, and the page that shows it."""
