"""Convolutions, products and attention on NVIDIA's tensor cores, through inline PTX."""
