"""The judge, and the workers that run solutions for it."""
