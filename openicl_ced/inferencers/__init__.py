"""Inferencers for OpenICL, and the store that keeps their answers."""
