"""The stages that write raw evidence."""
