"""The MR methods and their simulation designs."""
