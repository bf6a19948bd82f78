"""The record of where a run's own time went."""
