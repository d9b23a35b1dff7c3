"""DL4J as a peer: the networks that it builds, and a JVM that times them."""
