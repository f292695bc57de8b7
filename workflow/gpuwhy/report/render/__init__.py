"""A page as blocks, and how blocks become HTML, Markdown or a terminal's text."""
