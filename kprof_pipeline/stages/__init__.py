"""The five stages: files in, files out."""
