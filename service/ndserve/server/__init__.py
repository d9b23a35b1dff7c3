"""The process around the app: connections, logs, signals and workers."""
