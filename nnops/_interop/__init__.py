"""Lets operators take other libraries' arrays, and answer in kind."""
