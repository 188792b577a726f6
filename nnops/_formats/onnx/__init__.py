"""The ONNX reader, which starts in `reading`.

A graph that it has made pickles, and runs without the `onnx` package, which is slow to import. So `operators`,
`kinds`, `table` and `checks` must not import that.
"""
