"""The TFLite reader, which starts in `reading`."""
