"""What a trace says of a PyTorch program: its operators, their arithmetic, and where they are in its code."""
