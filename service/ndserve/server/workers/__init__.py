"""The processes around the app: workers, their supervisor, logs and traces."""
