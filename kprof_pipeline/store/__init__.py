"""Trace sets and run directories on disk."""
