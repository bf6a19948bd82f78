"""From a run's files to its summary, and from that to HTML, Markdown, CSV and the terminal."""
