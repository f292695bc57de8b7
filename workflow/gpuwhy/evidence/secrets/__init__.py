"""Find passwords, keys and tokens, and take them out of text, commands and study files."""
