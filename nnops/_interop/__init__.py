"""Lets operators take other libraries' arrays, and return the kind of array that they were given."""
