"""Convolutions: dense, depthwise, transposed and quantized."""
