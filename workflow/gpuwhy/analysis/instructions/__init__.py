"""What the compiler made of a kernel: pure functions of its instructions."""
