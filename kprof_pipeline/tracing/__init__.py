"""Recording a program's calls, and choosing among them."""
