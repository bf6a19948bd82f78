"""What gets traced. Each runs as a child process."""
