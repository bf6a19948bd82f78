"""The parts of a report, each worded once for all formats."""
