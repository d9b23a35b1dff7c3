"""The forest, its servers and its files, for the section on tables."""
