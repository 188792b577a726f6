"""`compile`: a function's signature, what it captures, and its tracing."""
