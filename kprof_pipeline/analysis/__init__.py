"""Statistics and ranking, as pure functions."""
