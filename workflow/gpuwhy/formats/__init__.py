"""One reader a file format. All version quirks end here."""
