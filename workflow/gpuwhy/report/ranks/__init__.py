"""A job of several ranks: its terminal text and its page."""
