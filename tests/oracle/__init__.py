"""Records what real DL4J computes, and compares ndserve with it. See README.md."""
