"""What every layer builds on: dtypes, operands, tensors, errors, settings, caches and interrupts."""
