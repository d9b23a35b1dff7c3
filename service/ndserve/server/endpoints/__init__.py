"""Each endpoint decodes a request into a task, and encodes the task's result."""
