"""Convolution on NVIDIA's tensor cores, through inline PTX."""
