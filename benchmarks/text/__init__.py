"""all-MiniLM-L6-v2, its texts and its peers, for the section `text`."""
