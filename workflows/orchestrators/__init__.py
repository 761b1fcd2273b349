"""A workflow as a step of another scheduler. Each module needs the extra of its name."""
