"""Checks, their detection, and the guard against weakening them."""
