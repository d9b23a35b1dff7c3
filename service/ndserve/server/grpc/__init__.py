"""The gRPC transport. It needs the `grpc` extra."""
